"""Writes a file whole or not at all."""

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
def open_lines(path: str) -> Iterator[Callable[[bytes], object]]:
    """Gives a function that writes one line. A name that ends in .gz is compressed."""
    with ExitStack() as stack:
        write = (file := stack.enter_context(_whole_or_nothing(path))).write
        if path.endswith(".gz"):
            write = stack.enter_context(gzip.GzipFile("", "wb", fileobj=file, mtime=0)).write
        yield lambda line: write(line + b"\n")


@contextmanager
def _whole_or_nothing(path: str) -> Iterator[BinaryIO]:
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif os.path.exists(path) and not os.path.isfile(path):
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
        finally:
            partial.unlink(missing_ok=True)
