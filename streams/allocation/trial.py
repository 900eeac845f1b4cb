"""Changes to the ledger that are only tried."""

from collections.abc import Iterable
from typing import Self

from streams.allocation.account import Resident
from streams.allocation.ledger import Ledger


class Trial:
    """Undone when its `with` block ends. It goes past the state, so no row or queue hears of it."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._steps: list[tuple[Resident, bool]] = []  # and whether it was added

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

    def lift(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self._steps.append((self._ledger.residents[uid], False))
            self._ledger.discard(uid)
