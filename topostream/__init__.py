"""topostream, a GPU and RDMA scheduler for Kubernetes.

What this module exports is the public Python API. Every other module is internal.
"""

from connectors.logs.problems import InputError, Problem
from streams.model.decision import Decision
from streams.model.policy import Policy
from streams.simulation.replay import Overlap
from topostream.api import deschedule, replay
from topostream.descheduling import Descheduling, MovePlan, PassedOver, PlannedMove
from topostream.policy_file import load_policy
from topostream.summary import Fence, GpuUse, Summary, WaitingPod, Waits

__all__ = [
    "Decision",
    "Descheduling",
    "Fence",
    "GpuUse",
    "InputError",
    "MovePlan",
    "Overlap",
    "PassedOver",
    "PlannedMove",
    "Policy",
    "Problem",
    "Summary",
    "WaitingPod",
    "Waits",
    "deschedule",
    "load_policy",
    "replay",
]
