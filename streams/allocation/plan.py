"""Evictions that belong together, and the room that is held for them."""

from dataclasses import replace
from typing import NamedTuple

from streams.allocation.account import Resident
from streams.allocation.grant import Grant, resident_of
from streams.model.pod import Pod


class Move(NamedTuple):
    pod: Pod
    source: str  # the node that it leaves; "" for a pod that waits
    grant: Grant


class Plan(NamedTuple):
    reason: str
    moves: tuple[Move, ...]
    start: Move | None = None  # the waiting pod that the moves make room for


class Hold(NamedTuple):
    """One pod's part in a plan under way. A victim's lasts until it has ended and its room is claimed."""

    pod: Pod
    source: str
    grant: Grant | None  # None once it is claimed or given up
    plan: str
    until: int
    claimant: str = ""  # the UID of the pending pod that the room is for
    forerunners: tuple[str, ...] = ()  # the UIDs of siblings that waited before the plan, and so replace nobody
    preempted: bool = False  # then no room is held for it


class Rounds(NamedTuple):
    """What the engine remembers of the descheduler's rounds."""

    latest: int | None = None  # the time of the last one that led to evictions
    dry_plans: tuple[str, ...] = ()  # the plans of the latest dry run, which are not emitted again


def held_uid(uid: str) -> str:
    return f"held for {uid}"


def held_room(pod: Pod, grant: Grant, uid: str = "") -> Resident:
    """Held room counts in the ledger like a pod."""
    return resident_of(replace(pod, uid=uid or held_uid(pod.uid), terminating=False), grant, held=True)
