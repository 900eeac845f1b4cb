"""Keeps what was read from a log in a temporary file, to go over it again without parsing it or holding it all."""

import os
import pickle
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO, Generic, TypeVar

_Item = TypeVar("_Item")

_BATCH = 256


class Spool(Generic[_Item]):
    def __init__(self, items: Iterable[_Item], file: IO[bytes]) -> None:
        """`file` must be one that no other process can write, since it is unpickled."""
        self._file, self._batches, rest = file, list[tuple[int, int]](), iter(items)
        while batch := list(islice(rest, _BATCH)):
            self._batches.append((file.tell(), file.write(pickle.dumps(batch))))
        file.flush()

    def __iter__(self) -> Iterator[_Item]:
        for offset, size in self._batches:
            yield from pickle.loads(os.pread(self._file.fileno(), size, offset))
