"""A scheduling unit is what one cycle decides about: a single pod, or the waiting members of a gang."""

from collections.abc import Collection
from dataclasses import dataclass, field

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import MemberMode, PodInfo
from streams.allocation.cache.state import State
from streams.allocation.cache.trial import Trial
from streams.allocation.filters.resource_claims import without_allocated
from streams.allocation.gangs.membership import Gang, gather_rules_of
from streams.allocation.gangs.network import step_of
from streams.allocation.gangs.vacancies import Task, Vacancies
from streams.allocation.holds.hold import Hold
from streams.model import Pod
from streams.model.gang import ONLY_WAITING
from streams.model.network import GatherRule


@dataclass(slots=True)
class SchedulingUnit:
    pods: list[Pod]
    repairs: bool  # its pods would bring a half-bound gang back to its minimum, and so may take held room

    @property
    def priority(self) -> int:
        return self.pods[0].priority if len(self.pods) == 1 else min(pod.priority for pod in self.pods)

    @property
    def owner(self) -> str:
        """A name for the unit that stays the same while it waits."""
        return self.pods[0].uid

    @property
    def needed(self) -> int:
        """How many of its pods must start together."""
        return 1

    @property
    def title(self) -> str:
        return "The pod"

    def holds(self, state: State) -> list[Hold]:
        """The room that is held for its pods, and for the repair of their gangs."""
        if not state.holds.queued:
            return []
        found = [state.holds.queued[pod.uid] for pod in self.pods if pod.uid in state.holds.queued]
        if gangs := {pod.gang.name for pod in self.pods if pod.gang}:
            found = [hold for hold in found if not hold.belongs_to_gang] + state.holds.repairs_of(gangs)
        return sorted(found, key=lambda hold: (hold.order, hold.pod.uid))

    def release_holds(self, state: MutableState, new_nodes: Collection[str]) -> None:
        """For a unit that is about to get room on `new_nodes`. A gang's repairs on other nodes keep theirs."""
        for hold in self.holds(state):
            if not hold.belongs_to_gang or hold.grant.node in new_nodes:
                state.release_hold(hold)

    def without_its_holds(self, state: State) -> Trial:
        """A trial in which the room that is held for the unit is free."""
        return Trial(state.ledger, without=[hold.key for hold in self.holds(state)])


class SinglePod(SchedulingUnit):
    """A pod without a gang, or a member that may start by itself."""


@dataclass(slots=True)
class PendingGang(SchedulingUnit):
    """The waiting members of a gang and of the gangs that must start with it, sorted by gang and then by rank."""

    name: str  # of the gang whose member came up in the queue
    needs: dict[str, int]  # how many members of each gang must start
    rules: tuple[GatherRule, ...] | None  # None if it has asked for no part of the network
    peers: str  # it would rather be near the gangs that have the same value
    joins: tuple[Gang, ...]  # the gangs whose placed members it must be near
    task_needs: dict[Task, int] = field(default_factory=dict)  # how many of `needs` must be of one task

    def vacancies(self) -> Vacancies:
        return Vacancies(self.needs, self.task_needs)

    @property
    def owner(self) -> str:
        return min(self.needs)

    @property
    def needed(self) -> int:
        return sum(self.needs.values())

    @property
    def title(self) -> str:
        return f"The {'group of gangs' if len(self.needs) > 1 else 'gang'} {', '.join(self.needs)}"


def unit_of(info: PodInfo, state: State) -> SchedulingUnit:
    repairs = info.mode.repairs and not _was_backfilled(info, state)
    if not (name := info.starts_with):
        return SinglePod([without_allocated(info.pod, state)], repairs and info.mode is MemberMode.REPAIR_ALONE)
    own, group, pods, needs = state.gangs[name], state.gangs.group_of(name), list[Pod](), {}
    in_batches = own.settings.match_policy == ONLY_WAITING
    for gang in group if in_batches or not own.placed else [own]:
        uids = (uid for mode, uids in gang.waiting.items() if mode.together for uid in uids)
        waiting = [without_allocated(gang.members[uid], state) for uid in uids]
        if gang is own or _has_yet_to_start(gang, waiting, state):
            pods += sorted(waiting, key=lambda pod: (pod.gang and pod.gang.rank, pod.uid))
            needs[gang.name] = _members_needed(gang)
    joins = () if in_batches else tuple(gang for gang in group if gang.placed)
    peers = next(filter(None, (gang.settings.peers for gang in group)), "")
    tasks = {
        (gang.name, task): count
        for gang in group
        if gang.name in needs
        for task, count in gang.tasks_lack(counted_members(gang)).items()
    }
    return PendingGang(pods, repairs, name, needs, gather_rules_of(group), peers, joins, tasks)


def _was_backfilled(info: PodInfo, state: State) -> bool:
    """Such a gang must be gone in time, so its repair is backfilled too or waits."""
    members = state.gangs[info.pod.gang.name].members if info.pod.gang and state.run_times.ends else ()
    return any(state.pods[uid].backfilled for uid in members)


def _has_yet_to_start(gang: Gang, waiting: list[Pod], state: State) -> bool:
    if gang.placed and gang.settings.match_policy == ONLY_WAITING:
        return bool(waiting)
    return not state.gangs.progress_of(gang.name).started


def counted_members(gang: Gang) -> Collection[str]:
    """The placed members that count towards the minimum of those that wait."""
    return () if gang.settings.match_policy == ONLY_WAITING else gang.placed


def _members_needed(gang: Gang) -> int:
    return gang.lacks(counted_members(gang)) or step_of(gang.settings.gather_rules)
