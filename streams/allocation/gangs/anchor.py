"""Keeps a gang's later members near those that are placed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streams.allocation import causes
from streams.allocation.capacity import Integers, Mask
from streams.allocation.gangs.network import Networks, ranked
from streams.allocation.gangs.roster import Gang
from streams.allocation.node_table import NodeTable
from streams.allocation.state import State
from streams.model.gang import ONLY_WAITING
from streams.model.network import Gather
from streams.model.pod import Pod


class Anchor(NamedTuple):
    refused: list[tuple[str, Mask]]
    closeness: Integers  # by slot: at how many levels it shares a domain with a member


def rules_of(group: Iterable[Gang]) -> tuple[Gather, ...] | None:
    """The gangs of a group are gathered as one, under all their rules. None if they may be anywhere."""
    given = [rules for gang in group if (rules := gang.settings.gathering) is not None]
    return tuple(rule for rules in given for rule in rules) if given else None


def placed_members(group: Iterable[Gang]) -> list[Pod]:
    return [gang.members[uid] for gang in group for uid in gang.placed]


def count_on_nodes(pods: Sequence[Pod], state: State, table: NodeTable) -> Integers:
    """By slot."""
    nodes = (resident.node for pod in pods if (resident := state.ledger.residents.get(pod.uid)))
    slots = [table.slots[node] for node in nodes if node in table.slots]
    return np.bincount(np.array(slots, np.int64), minlength=len(table.versions))


def anchor_of(pod: Pod, state: State, networks: Networks) -> Anchor | None:
    assert pod.gang
    group, entry = state.gangs.group_of(pod.gang.name), state.entries.get(pod.uid)
    if not any(gang.placed for gang in group) or (rules := rules_of(group)) is None:
        return None
    together = bool(entry and entry.role.together)
    if together and state.gangs[pod.gang.name].settings.match_policy == ONLY_WAITING:
        return None  # A new round of members is a gang of its own.
    gathering, table = networks.gathering(rules), networks.table
    if isinstance(gathering, str):
        return Anchor([(causes.INVALID_GANG, ~table.mask(()))], np.zeros(len(table.versions), np.int64))
    placed = placed_members(group)
    members, refused = count_on_nodes(placed, state, table), []
    if gathering.ceiling and members.any():
        domains = gathering.levels[gathering.ceiling]
        refused.append((causes.OUTSIDE_DOMAIN, domains.of_slot != domains.totals(members).argmax()))
    # For members that start together, the planner sees to the multiples.
    if gathering.step > 1 and not together and (counted := ranked([*placed, pod]))[-1] is pod:
        refused.append((causes.OUTSIDE_MULTIPLE, ~gathering.next_nodes(count_on_nodes(counted, state, table), None)))
    return Anchor(refused, np.add.reduce([domains.around(members) > 0 for domains in gathering.levels]))
