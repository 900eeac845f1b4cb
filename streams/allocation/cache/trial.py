"""Asks "what if?" by changing the ledger and then undoing the changes."""

from collections.abc import Iterable
from typing import Self

from streams.allocation.cache.ledger import Ledger
from streams.allocation.cache.resident import Resident


class Trial:
    """Its changes are undone when its `with` block ends. They bypass the state, so they are never saved."""

    def __init__(self, ledger: Ledger, without: Iterable[str] = ()) -> None:
        """The residents with the UIDs in `without` are removed at once."""
        self._ledger = ledger
        self._steps: list[tuple[Resident, bool]] = []  # True if the resident was added, False if it was removed
        self.remove(without)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._steps:
            resident, added = self._steps.pop()
            if added:
                self._ledger.discard(resident.pod.uid)
            else:
                self._ledger.add(resident)

    def add(self, resident: Resident) -> None:
        self._ledger.add(resident)
        self._steps.append((resident, True))

    def remove(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self._steps.append((self._ledger.residents[uid], False))
            self._ledger.discard(uid)
