"""The names that the package `topostream` exports."""

from connectors.logs.problems import InputError, Problem
from streams.inspection.auditor import Finding
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.explainer import NoSuchPod
from streams.inspection.explanation import (
    Alternative,
    ClaimedDevice,
    Explanation,
    HeldDevice,
    Lack,
    Miss,
    Placement,
    QuotaFigures,
    Remedy,
    TeamStanding,
)
from streams.model import Decision, Policy
from streams.replay.instant import Overlap
from streams.replay.submission.answer import EvictedPod, SubmittedPod, SubmittedWorkload, WhatIf
from topostream.accounting import Usage
from topostream.api import audit, compare, deschedule, explain, size, usage
from topostream.auditing import Audit
from topostream.cluster_changes import ClusterChange
from topostream.comparing import Comparison, Outcome, SizeClass
from topostream.descheduling import Descheduling, MovePlan, PassedOver, PlannedMove
from topostream.policy_file import load_policy
from topostream.replaying import replay
from topostream.sizing import SizeRun, Sizing, UnhelpedPod
from topostream.submitting import what_if
from topostream.summary import Fence, GpuUse, Summary, WaitingPod, Waits
from topostream.team_usage import ModelUsage, TeamUsage

__all__ = [
    "Alternative",
    "Audit",
    "ClaimedDevice",
    "ClusterChange",
    "Comparison",
    "Decision",
    "Descheduling",
    "Estimate",
    "EvictedPod",
    "Explanation",
    "Fence",
    "Finding",
    "GpuUse",
    "HeldDevice",
    "InputError",
    "Lack",
    "Miss",
    "ModelUsage",
    "MovePlan",
    "NoSuchPod",
    "Outcome",
    "Overlap",
    "PassedOver",
    "Placement",
    "PlannedMove",
    "Policy",
    "Problem",
    "QuotaFigures",
    "Remedy",
    "SizeClass",
    "SizeRun",
    "Sizing",
    "SubmittedPod",
    "SubmittedWorkload",
    "Summary",
    "TeamStanding",
    "TeamUsage",
    "UnhelpedPod",
    "Usage",
    "WaitingPod",
    "Waits",
    "WhatIf",
    "audit",
    "compare",
    "deschedule",
    "explain",
    "load_policy",
    "replay",
    "size",
    "usage",
    "what_if",
]
