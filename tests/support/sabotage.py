"""Takes one safeguard out of topostream, to show that the checks would notice.

usage: python -m tests.support.sabotage SAFEGUARD ARGUMENT...     (then as `topostream`)
"""

import sys
from unittest.mock import AsyncMock, patch

from connectors.kubernetes.changes import Known
from streams.agents.evictor import Evictor
from streams.agents.resource_claim_writer import ResourceClaimWriter
from streams.agents.watch_check import WatchCheck
from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.row_formats import FORMATS
from streams.allocation.holds.budget import HoldBudget
from streams.allocation.preemption.reclaim import Reclaim
from streams.allocation.teams.fair_order import FairOrder
from streams.allocation.teams.team import Team
from streams.allocation.teams.upkeep import TeamUpkeep
from streams.binding.view import View
from streams.steps.allocator import Allocator
from topostream.cli import main


def _without_fence():
    """The binder believes every grant."""
    return patch.object(View, "_conflict", lambda *_: None)


def _without_superseding():
    """A binder with other topics than the last one takes no heed of the Bindings that are under way."""
    return patch("connectors.kubernetes.pods.supersede", AsyncMock())


def _without_watch_check():
    """A standby that takes over believes that its watch is up to date."""

    async def believe(check, _uid):
        check.has_passed = True

    return patch.object(WatchCheck, "run", believe)


def _without_checkpoint():
    """A new owner of the allocation role goes on from the end of its input."""
    start = Allocator.__init__

    def start_at_the_end(self, policy, topics, now):
        start(self, policy, topics, now)
        if self.checkpoint.caught_up_at:
            self.checkpoint.offsets = {topic: topics.spans[topic].stop for topic in self.checkpoint.offsets}

    return patch.object(Allocator, "__init__", start_at_the_end)


def _without_resync():
    """A list no longer shows what was deleted unseen."""
    return patch.object(Known, "as_events", lambda _, listed: [("ADDED", item) for item in listed.items])


def _without_budget():
    """A hold never lapses."""
    return patch.object(HoldBudget, "runs_out_at", lambda *_: None)


def _without_restraint():
    """A pod whose room another scheduler has taken evicts again."""
    return patch("streams.allocation.preemption.restraint._losses", lambda *_: 0)


def _without_dry_run():
    """Pods are evicted for one whose Binding would be denied."""
    return patch.object(Evictor, "try_bindings", AsyncMock(return_value=None))


def _without_claim_check():
    """The binder believes that the devices of every allocation are free."""
    return patch("streams.binding.view.allocation_conflict", lambda *_: None)


def _without_undo():
    """A bind that fails leaves its resource claims as they are."""
    return patch.object(ResourceClaimWriter, "undo", AsyncMock())


def _without_limits():
    return patch("streams.allocation.filters.team_limits.first_excess", lambda *_: None)


def _without_unlent():
    """Every team lends."""
    return patch.object(Team, "unlent", lambda *_: 0)


def _without_quota_hints():
    """The pods that wait for quota are not tried again when some is freed."""
    return patch.object(MutableState, "offer_quota", lambda *_: None)


def _without_fair_order():
    """All teams are equal in the queue."""
    return patch.object(FairOrder, "_rank", lambda *_: (1, 0.0))


def _without_reclaim():
    return patch.object(Reclaim, "is_entitled", lambda *_: False)


def _without_own_guarantee():
    """A team that has any guarantee reclaims without bounds."""
    return patch("streams.allocation.teams.guarantees.is_within", lambda _, __, guarantee: bool(guarantee))


def _without_victims_guarantee():
    """A team that borrows anything may lose everything to a reclaim."""
    return patch("streams.allocation.preemption.team_policies.is_borrowed", lambda *_: True)


def _without_guarantee_against_priority():
    return patch("streams.allocation.preemption.team_policies.keeps_guarantee", lambda *_: True)


def _without_nomination():
    """Any pod may take the room that was cleared for another."""
    return patch("streams.allocation.preemption.takeover.TeamTakeover.gives_way", lambda *_, **__: True)


def _without_quiet():
    """A pod that has found no victims looks again every second."""
    note = TeamUpkeep.note_no_victims
    return patch.object(TeamUpkeep, "note_no_victims", lambda upkeep, now, *_: note(upkeep, now, now))


def _without_past_use():
    """A new owner of the allocation role does not read what teams have borrowed."""
    return patch.dict(FORMATS, team=FORMATS["team"]._replace(load=lambda *_: None))


SABOTAGE = {
    "fence": _without_fence,
    "supersede": _without_superseding,
    "watch-check": _without_watch_check,
    "checkpoint": _without_checkpoint,
    "resync": _without_resync,
    "budget": _without_budget,
    "restraint": _without_restraint,
    "dry-run": _without_dry_run,
    "claim-check": _without_claim_check,
    "undo": _without_undo,
    "limits": _without_limits,
    "unlent": _without_unlent,
    "quota-hints": _without_quota_hints,
    "fair-order": _without_fair_order,
    "reclaim": _without_reclaim,
    "own-guarantee": _without_own_guarantee,
    "victims-guarantee": _without_victims_guarantee,
    "guarantee-against-priority": _without_guarantee_against_priority,
    "nomination": _without_nomination,
    "quiet": _without_quiet,
    "past-use": _without_past_use,
}

if __name__ == "__main__":
    with SABOTAGE[sys.argv.pop(1)]():
        main()
