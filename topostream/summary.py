"""The summary of a replay."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from connectors.logs.problems import Problem
from streams.model.instants import SECOND
from streams.replay.instant import Overlap

MOST_LISTED = 1000


@dataclass(frozen=True, slots=True)
class WaitingPod:
    pod: str
    uid: str
    message: str
    rejections: dict[str, int]


@dataclass(frozen=True, slots=True)
class Fence:
    """A pod whose devices or requests are unknown.

    `fenced` is a device type, "slices" for the devices of ResourceSlices, or "node" for the whole node.
    """

    node: str
    fenced: str
    pod: str


@dataclass(frozen=True, slots=True)
class GpuUse:
    total: int
    allocated: float  # at the end, in GPUs
    percent: float  # at the end
    mean_percent: float  # over the log's time
    peak_percent: float


@dataclass(frozen=True, slots=True)
class Waits:
    """The time from when a pod could first be tried to its reserve. Replacement pods are left out."""

    delayed: int  # how many waited at all
    mean_seconds: float
    p50_seconds: float
    p95_seconds: float
    max_seconds: float


NO_WAITS = Waits(0, 0.0, 0.0, 0.0, 0.0)


def waits_of(lengths: Sequence[int]) -> Waits:
    seconds = np.array(lengths or [0]) / SECOND
    ranks = np.percentile(seconds, [50, 95, 100], method="inverted_cdf")
    return Waits(int(np.count_nonzero(seconds)), *(round(float(each), 3) for each in (seconds.mean(), *ranks)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """`problems` and `overlaps` list the first 1,000; their counts cover all."""

    journal: bool  # the input was a journal, replayed as it ran
    events: int
    start: str | None
    end: str | None
    nodes: int
    gpu_nodes_without_device: int
    placed: int
    waiting: int
    ended_waiting: int
    gated: int
    bound_by_others: int
    decisions: dict[str, int]
    evictions: dict[str, int]  # by reason
    dry_run_evictions: dict[str, int]
    gpus: GpuUse
    alignment: dict[str, int]
    waits: Waits
    waiting_pods: tuple[WaitingPod, ...]
    fences: tuple[Fence, ...]
    overlap_count: int
    overlaps: tuple[Overlap, ...]
    skipped: dict[str, int]
    problem_count: int
    problems: tuple[Problem, ...]
    counters: dict[str, int]
    workloads_without_pods: tuple[str, ...] = ()  # manifests that were probably meant for `what_if`
    ended: int = 0  # pods that ended, whether they ran or not

    def to_dict(self) -> dict[str, Any]:
        """What `topostream replay --json` prints."""
        return asdict(self)
