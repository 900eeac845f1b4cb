"""The audit's suspect devices. Unlike the engine it lets none expire, since its reader may come a day later."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from streams.allocation import Resident, State, Suspect, Suspects, after_end, cleared_by, last_place, pods_among
from streams.inspection.flaws import SUSPECT_DEVICE, Flaw
from streams.inspection.words import NOUNS, counted
from streams.model.events import PodEnded


class _Departure(NamedTuple):
    event: PodEnded
    where: Resident
    started: int
    is_new: bool  # False if the pod was first seen failed


class SuspectLog:
    def __init__(self, state: State) -> None:
        self.untraced: set[str] = set()  # the UIDs of rejected pods whose devices the input does not show
        self._state = state
        self._by_node: dict[str, Suspects] = {}
        self._ends: list[_Departure] = []
        self._failed_at: dict[str, int] = {}  # by UID

    def note_end(self, event: PodEnded) -> None:
        """Call it while the pod is still in the ledger."""
        if not (event.failure or (event.succeeded and self._by_node)):
            return
        resident = self._state.ledger.residents.get(event.uid)
        if (where := last_place(event, resident)) and where.allocations:
            self._ends.append(
                _Departure(event, where, where.pod.lifecycle.started or where.pod.created, bool(resident))
            )
        elif event.failure and event.failure.rejected and event.failure.rejected.shape.demand.devices:
            self.untraced.add(event.uid)

    def add(self, now: int, changed: Collection[str]) -> None:
        """To be called after each instant, with the keys of the rows that changed."""
        ends, self._ends = self._ends, []
        for event, where, started, is_new in sorted(ends, key=lambda each: (each.started, each.event.uid)):
            time = self._failed_at.setdefault(event.uid, now if is_new else started) if event.failure else now
            self._by_node[where.node] = after_end(self._by_node.get(where.node, ()), event, where, started, time)
        for uid in pods_among(changed) if self._by_node else ():
            resident = self._state.ledger.residents.get(uid)
            if resident and resident.node in self._by_node and (lifecycle := resident.pod.lifecycle).ready:
                known = self._by_node[resident.node]
                self._by_node[resident.node] = cleared_by(known, resident, lifecycle.started, rejections_only=True)

    def flaws(self) -> Iterator[tuple[str, Flaw, int]]:
        """Each with its node, and the time of its first failure."""
        for node, known in self._by_node.items():
            for flaw, uids in suspect_flaws(known):
                yield node, flaw, min(self._failed_at[uid] for uid in uids)


def suspect_flaws(known: Suspects) -> Iterator[tuple[Flaw, list[str]]]:
    """Each with the UIDs of the pods that failed. Devices that failed the same pods make one flaw."""
    groups: dict[frozenset[tuple[str, str]], list[Suspect]] = defaultdict(list)
    for each in filter(lambda each: each.weight, known):
        groups[frozenset(each.failed)].append(each)
    for failed, suspects in groups.items():
        # A device that all of these pods had, and more that failed, explains their failures better.
        if not any(failed < other for other in groups):
            yield _flaw(suspects), [uid for uid, _ in failed]


def _flaw(suspects: list[Suspect]) -> Flaw:
    devices, (_, workload, failed, _) = sorted(each.device for each in suspects), suspects[0]
    named = ", ".join(f"the VF {vf}" if vf else f"{NOUNS[type_]} {minor}" for type_, minor, vf in devices)
    pods = f"{'at least ' * suspects[0].is_full}{counted(len(failed), 'pod')}"
    if workload:
        message = f"{workload} had {pods} fail on {named}. Its own program may be the cause."
    else:
        message = f"The kubelet rejected {pods} that had been given {named}."
    keys = tuple(f"VF {vf}" if vf else f"{type_} {minor}" for type_, minor, vf in devices)
    return Flaw(SUSPECT_DEVICE, "", tuple(sorted({name for _, name in failed})), keys, message)
