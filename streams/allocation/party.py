"""The pods that one turn of the queue decides about: a pod alone, or the waiting members of a group of gangs."""

from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.earmark import Earmark
from streams.allocation.entry import Entry, Role
from streams.allocation.gangs.anchor import rules_of
from streams.allocation.gangs.network import step_of
from streams.allocation.gangs.roster import Gang
from streams.allocation.grant import Grant
from streams.allocation.state import State
from streams.model.gang import ONLY_WAITING
from streams.model.network import Gather
from streams.model.pod import Pod


class Seat(NamedTuple):
    pod: Pod
    grant: Grant


class Party(NamedTuple):
    pods: list[Pod]  # by gang, and then by rank
    needs: dict[str, int] | None = None  # how many of each gang must start; None for a pod alone
    rules: tuple[Gather, ...] | None = None
    peers: str = ""
    placed: tuple[Gang, ...] = ()  # the gangs whose placed members it joins
    objection: tuple[str, str] | None = None  # the cause and the message, if no room would let it start
    repairs: bool = False  # a gang that is half bound

    @property
    def priority(self) -> int:
        return min(pod.priority for pod in self.pods)

    @property
    def title(self) -> str:
        first, *others = self.needs or [""]
        return f"The group of gangs {first}, {', '.join(others)}" if others else f"The gang {first}"

    def earmarks(self, state: State) -> list[Earmark]:
        """Its own, and the room of its gangs' lost members."""
        if not state.earmarks:
            return []
        own = [state.earmarks[pod.uid] for pod in self.pods if pod.uid in state.earmarks]
        if gangs := {pod.gang.name for pod in self.pods if pod.gang}:
            own = [each for each in own if each.purpose != "repair"] + state.repairs_of(gangs)
        return sorted(own, key=lambda each: (each.order, each.pod.uid))


def party_of(entry: Entry, state: State) -> Party:
    if not (entry.pod.gang and entry.role.together):
        return Party([entry.pod], repairs=entry.role is Role.REPAIR_ALONE)
    own = state.gangs[entry.pod.gang.name]
    group = state.gangs.group_of(own.name)
    afresh = not own.placed or own.settings.match_policy == ONLY_WAITING
    pods: list[Pod] = []
    needs, objection = {}, None
    for gang in group if afresh else [own]:
        waiting = [gang.members[uid] for role, uids in gang.waiting.items() if role.together for uid in uids]
        if gang is not own and not _has_yet_to_start(gang, waiting, state):
            continue
        pods += sorted(waiting, key=lambda pod: (pod.gang and pod.gang.rank, pod.uid))
        needs[gang.name] = need = _need(gang)
        objection = objection or _objection(
            gang, need, len(waiting), "" if gang is own else f", which starts with {own.name},"
        )
    joins = () if own.settings.match_policy == ONLY_WAITING else tuple(gang for gang in group if gang.placed)
    peers = next(filter(None, (gang.settings.peers for gang in group)), "")
    return Party(pods, needs, rules_of(group), peers, joins, objection, entry.role.repairs)


def _has_yet_to_start(gang: Gang, waiting: list[Pod], state: State) -> bool:
    if gang.placed and gang.settings.match_policy == ONLY_WAITING:
        return bool(waiting)
    return not state.gangs.history(gang.name).started


def _need(gang: Gang) -> int:
    settings = gang.settings
    if settings.match_policy == ONLY_WAITING:
        return settings.minimum
    return max(0, settings.minimum - len(gang.placed)) or step_of(settings.gathering)


def _objection(gang: Gang, need: int, waiting: int, relation: str) -> tuple[str, str] | None:
    settings, subject = gang.settings, f"The gang {gang.name}{relation}"
    if not gang.members:
        return causes.incomplete(0, None), f"{subject} has no members yet."
    if settings.fault:
        return causes.INVALID_GANG, f"{subject} cannot start, since {settings.fault}."
    if waiting >= need:
        return None
    counted = 0 if settings.match_policy == ONLY_WAITING else len(gang.placed)
    has, needs = counted + waiting, counted + need
    absent = len(gang.members) - len(gang.placed) - gang.count_waiting()
    aside = f" ({absent} more are gated, ending, backing off or for another scheduler)" if absent else ""
    return causes.incomplete(has, needs), f"{subject} has {has} of {needs} members{aside}, and waits for the rest."
