"""Which room is held against starvation."""

from collections.abc import Iterable, Mapping
from typing import Any

from streams.allocation.cache.resident import Resident
from streams.allocation.cache.state import State
from streams.allocation.cycle.unit import SchedulingUnit
from streams.allocation.holds.history import lasting_name
from streams.allocation.holds.hold import Purpose
from streams.allocation.holds.staying import staying_under
from streams.allocation.preemption.victim_policies import LeastPrice, VictimPolicy
from streams.model import Pod, Policy
from streams.model.instants import SECOND
from streams.model.services import is_service

_HOUR = 3600 * SECOND
_HOURS_IF_UNKNOWN = 3
_NEVER = 2**40  # in seconds


class HoldBehind(VictimPolicy):
    """The room that frees soonest is best. A pod's price is its end, in seconds, and an unknown one is some hours off.

    Room behind services with no end is the last choice, above all if they will not be moved. Room behind a pod that
    has outlasted a hold is no choice at all.
    """

    def __init__(self, state: State, unit: SchedulingUnit, policy: Policy, now: int) -> None:
        super().__init__(state, unit)
        lapses = (lapse for history in state.hold_histories.values() for lapse in history.lapses)
        self._outlasting = frozenset[str]().union(*lapses)
        self._staying = staying_under(policy.descheduler, state)
        self._now, self._knows_time = now, policy.backfill and bool(state.run_times.ends)
        # It moves by whole hours, so that the bounds stay cached in between.
        self._unknown = (now // _HOUR + 1 + _HOURS_IF_UNKNOWN) * _HOUR if self._knows_time else 0
        self.key = self.key, self._outlasting, self._staying, self._unknown
        self._held_nodes: set[str] = set()
        if self._knows_time:
            holds = state.holds.with_purpose(Purpose.STARVATION)
            self._held_nodes = {hold.grant.node for hold in holds if hold.key in state.ledger.residents}
            self.terms = dict.fromkeys(state.run_times.outliving(now), 0)

    def nodes_unlike(self, earlier: Mapping[Any, int]) -> Iterable[str]:
        residents = self.state.ledger.residents
        return {residents[uid].node for uid in earlier.keys() ^ self.terms.keys() if uid in residents}

    def least_price(self, resident: Resident) -> LeastPrice:
        pod = resident.pod
        end = self.state.run_times.end_of(pod.uid, self._now) if self._knows_time else None
        if end or not is_service(pod):
            return LeastPrice(priority=(end.time if end else self._unknown) // SECOND)
        return LeastPrice(priority=_NEVER + bool(self._staying and self._staying.includes(pod, self.state)))

    def could_go(self, resident: Resident) -> bool:
        """Two holds that wait on one node would each count on top of its blockers, and so keep the other out."""
        return resident.node not in self._held_nodes and super().could_go(resident)

    def exempts(self, pod: Pod) -> bool:
        return bool(self._outlasting) and lasting_name(pod) in self._outlasting
