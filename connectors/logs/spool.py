"""Keeps what was read from a log in a temporary file, to go over it again without parsing it or holding it all."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Generic, TypeVar

_Item = TypeVar("_Item")

_BATCH = 256


class Spool(Generic[_Item]):
    def __init__(self, items: Iterable[_Item], path: Path) -> None:
        """`path` must be in a folder that no other user can write, since it is unpickled."""
        self._path, self._sizes, rest = path, list[int](), iter(items)
        with open(path, "xb") as file:
            while batch := list(islice(rest, _BATCH)):
                self._sizes.append(file.write(pickle.dumps(batch)))

    def __iter__(self) -> Iterator[_Item]:
        with open(self._path, "rb") as file:
            for size in self._sizes:
                yield from pickle.loads(file.read(size))
