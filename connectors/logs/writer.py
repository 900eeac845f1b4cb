"""Writes a file of lines."""

import gzip
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

STANDARD_OUTPUT = "-"


@contextmanager
def open_lines(path: str, as_it_goes: bool = False) -> Iterator[Callable[[bytes], object]]:
    """Yields a function that writes one line. A name that ends in .gz is compressed.

    The file appears only when it is complete. With `as_it_goes`, each line is flushed to it at once.
    """
    with ExitStack() as stack:
        file: BinaryIO | gzip.GzipFile = stack.enter_context(_opened(path, as_it_goes))
        if path.endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0))

        def write(line: bytes) -> None:
            file.write(line + b"\n")
            if as_it_goes:
                file.flush()

        yield write


@contextmanager
def _opened(path: str, as_it_goes: bool) -> Iterator[BinaryIO]:
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif as_it_goes or (os.path.exists(path) and not os.path.isfile(path)):
        # A pipe or a device must be written to, not replaced.
        with open(path, "wb") as file:
            yield file
    else:
        target = Path(path).resolve()
        partial = target.with_name(f".topostream-{os.urandom(6).hex()}.partial")
        try:
            with open(partial, "xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        except OSError as error:
            if error.filename in (None, str(partial)):
                error.filename = path
            raise
        finally:
            partial.unlink(missing_ok=True)
