"""The scheduling engine: events in, decisions out, with no I/O, clock or randomness.

What this module exports is all that other packages may import. docs/internals.md follows one pod through the stages:

| Folder     | Job                                                          | In kube-scheduler         |
|------------|--------------------------------------------------------------|---------------------------|
| cycle      | The event handlers; placing, reserving or diagnosing one pod | The scheduling cycle      |
| queue      | The order of waiting pods, and which to try again            | QueueSort, queueing hints |
| filters    | One module for each rule that keeps a pod off a node         | PreFilter, Filter, Score  |
| scoring    | The packing policies                                         | Score                     |
| devices    | The choice of GPUs, NICs and VFs on a node                   | Filter, Reserve           |
| claims     | The choice of devices for resource claims                    | DynamicResources          |
| preemption | The choice of victims                                        | PostFilter                |
| holds      | Room that is held for a pod                                  | Nominated pods            |
| run_times  | How long pods run: declared or predicted                     |                           |
| gangs      | Pods that start together                                     | PodGroups                 |
| teams      | Quotas, what each team uses, and who goes first              | Capacity scheduling       |
| cache      | What is known of the cluster, and its stored rows            | The cache and snapshot    |
"""

from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.claim_room import ClaimRoom, stock_of
from streams.allocation.cache.claim_tracker import DRA_TYPES, ClaimTracker
from streams.allocation.cache.ledger import Ledger
from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.overlaps import overlapping
from streams.allocation.cache.pod_info import PodInfo
from streams.allocation.cache.resident import CLAIM_PREFIX, Resident, claims_of, resident_of
from streams.allocation.cache.room import WHOLE_NODE, DeviceState, Room
from streams.allocation.cache.rows import ENGINE_KEY, is_row_key, pods_among
from streams.allocation.cache.state import State
from streams.allocation.cache.trial import Trial
from streams.allocation.claims.allocator import choose_for_claims
from streams.allocation.claims.causes import CONSTRAINTS_NOT_MET, POOL_UNUSABLE, TOO_FEW_FREE, TOO_MANY_DEVICES
from streams.allocation.claims.conflicts import allocation_conflict
from streams.allocation.claims.health import failed_devices
from streams.allocation.claims.problem import Need, problem_of
from streams.allocation.cycle.diagnosis import Diagnosis, node_conditions
from streams.allocation.cycle.event_handlers import Event
from streams.allocation.cycle.pod_placer import PodPlacer
from streams.allocation.cycle.shape_placer import ShapePlacer
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.devices.candidates import Supply
from streams.allocation.devices.causes import DEVICE_SEARCH_GAVE_UP, NO_PARTITION, NOT_SAME_PCIE
from streams.allocation.devices.search import DeviceSearch
from streams.allocation.devices.suspects import Suspect, Suspects, after_end, cleared_by, last_place
from streams.allocation.engine import DECISIONS_PER_TICK, Engine
from streams.allocation.filters.cause import Cause, Hint
from streams.allocation.filters.registry import check_room
from streams.allocation.filters.resource_claims import ALLOCATED_ELSEWHERE, CLAIM_NOT_USABLE, without_allocated
from streams.allocation.filters.taint_toleration import untolerated
from streams.allocation.filters.volume_binding import CLAIM_NOT_READY
from streams.allocation.gangs.causes import GANG_SEARCH_GAVE_UP, INVALID_GANG
from streams.allocation.holds.hold import HELD_ROOM, Hold, Purpose
from streams.allocation.holds.plan import Move, Plan
from streams.allocation.preemption.disruption_budgets import DisruptionBudgets
from streams.allocation.preemption.shortfall import Shortfall, best_possible_alignment, could_relieve
from streams.allocation.preemption.victim_policies import BudgetUse, LeastPrice, Price, VictimPolicy, WaitForPods
from streams.allocation.preemption.victim_search import VictimSet
from streams.allocation.queue.order import queue_order
from streams.allocation.run_times.ends import LEEWAY
from streams.allocation.run_times.history import RunHistory, requests_in, run_kind
from streams.allocation.teams.causes import quota_cause
from streams.allocation.teams.status import (
    TeamStatus,
    fair_shares_by_team,
    in_fair_order,
    quota_problems,
    team_statuses,
)
from streams.allocation.teams.tree import QuotaProblem

# fmt: off
__all__ = [  # noqa: RUF022 - grouped by purpose
    # Running an engine, and saving its state
    "Engine", "Event", "DECISIONS_PER_TICK", "ENGINE_KEY", "is_row_key", "pods_among",
    # Reading its state
    "State", "PodInfo", "NodeInfo", "Resident", "Room", "DeviceState", "WHOLE_NODE", "queue_order", "overlapping",
    # Asking it "what if?"
    "PodPlacer", "ShapePlacer", "Trial", "resident_of", "SchedulingUnit", "PendingGang", "VictimSet", "DeviceSearch",
    "Supply", "Integers", "Mask",
    # Understanding its answers
    "Diagnosis", "Cause", "Hint", "HELD_ROOM", "NO_PARTITION", "NOT_SAME_PCIE", "untolerated", "node_conditions",
    "DEVICE_SEARCH_GAVE_UP", "GANG_SEARCH_GAVE_UP", "WaitForPods", "CLAIM_NOT_READY", "CLAIM_NOT_USABLE",
    "INVALID_GANG",
    # Asking about resource claims
    "ClaimRoom", "stock_of", "problem_of", "Need", "choose_for_claims", "without_allocated", "CONSTRAINTS_NOT_MET",
    "TOO_FEW_FREE", "TOO_MANY_DEVICES", "POOL_UNUSABLE", "ALLOCATED_ELSEWHERE", "failed_devices",
    # Asking about teams
    "TeamStatus", "team_statuses", "fair_shares_by_team", "in_fair_order", "QuotaProblem", "quota_problems",
    "quota_cause",
    # Forecasting
    "RunHistory", "run_kind", "requests_in", "LEEWAY", "CLAIM_PREFIX",
    # Planning moves
    "Move", "Plan", "Hold", "Purpose", "DisruptionBudgets", "Shortfall", "could_relieve", "best_possible_alignment",
    "VictimPolicy", "Price", "LeastPrice", "BudgetUse",
    # Following the devices on which pods fail
    "Suspect", "Suspects", "after_end", "cleared_by", "last_place",
    # The binder's own check
    "Ledger", "check_room", "ClaimTracker", "DRA_TYPES", "allocation_conflict", "claims_of",
]
# fmt: on
