"""The answer to "where and when would this run?". docs/json.md describes each field."""

from dataclasses import asdict, dataclass, field
from typing import Any

from connectors.logs.problems import Problem
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.explanation import Explanation


@dataclass(frozen=True, slots=True, kw_only=True)
class SubmittedPod:
    pod: str
    workload: str
    status: str
    message: str = ""
    start: str | None = None  # when it is placed, or is expected to be
    node: str | None = None
    devices: dict[str, list[dict[str, Any]]] | None = None
    claims: dict[str, dict[str, Any]] | None = None
    alignment: str | None = None
    rejections: dict[str, int] = field(default_factory=dict)
    estimate: Estimate | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SubmittedWorkload:
    workload: str  # KIND NAMESPACE/NAME
    status: str
    message: str
    pods: int
    placed: int
    later_pods: int  # a Job's further completions
    start: str | None  # that of the last of its pods, if each has one


@dataclass(frozen=True, slots=True, kw_only=True)
class EvictedPod:
    pod: str
    node: str
    reason: str
    for_pod: str


@dataclass(frozen=True, slots=True, kw_only=True)
class WhatIf:
    time: str  # of the submission
    placed: int
    waiting: int  # all the other pods
    workloads: tuple[SubmittedWorkload, ...]
    pods: tuple[SubmittedPod, ...]
    evictions: tuple[EvictedPod, ...]
    explanations: tuple[Explanation, ...]
    notes: tuple[str, ...]
    skipped: dict[str, int]
    problem_count: int = 0
    problems: tuple[Problem, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """What `topostream replay --submit FILE --json` prints."""
        return asdict(self)
