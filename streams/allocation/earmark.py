"""Room that is held for a pod which stays in the queue."""

from typing import Literal, NamedTuple

from streams.allocation.account import Resident
from streams.allocation.grant import Grant
from streams.allocation.plan import held_room
from streams.model.pod import Pod

Purpose = Literal["preempt", "starving", "repair"]


class Earmark(NamedTuple):
    """It counts in the ledger on top of the pods that are still there, so the room that they leave stays free."""

    pod: Pod  # for a repair, it may be the member that was lost
    grant: Grant
    purpose: Purpose
    until: int | None = None
    blockers: tuple[str, ...] = ()  # the UIDs of the pods that must end first
    order: int = 0  # in which its gang's members were seated
    since: int = 0

    def resident(self) -> Resident:
        return held_room(self.pod, self.grant, earmark_uid(self.pod.uid))


class Patience(NamedTuple):
    """How far the search for a starving pod has got."""

    passed_over: int | None = None  # those that have waited since then or longer could fit nowhere
    reviewed_at: int | None = None  # when they, and the room that is held, were last looked at again
    nodes_changed: bool = False  # since then
    eventful: bool = False  # anything may have


def earmark_uid(uid: str) -> str:
    return f"earmarked for {uid}"
