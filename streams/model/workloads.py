"""Controllers and PodDisruptionBudgets: the objects that say how much eviction a workload can bear."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from streams.model.cluster_object import ClusterObject
from streams.model.ecosystem import jobs
from streams.model.ecosystem.time_limits import NO_LIMIT, TimeLimit, read_time_limit
from streams.model.fields import Invalid, Json, as_integer, dig, flag, integer, mapping, mappings, sequence, shown, text
from streams.model.instants import SECOND, read_time
from streams.model.pod import workload_name
from streams.model.selectors import Selector, read_label_selector

CONTROLLER_KINDS = ("ReplicaSet", "StatefulSet", "Job")
BUDGET_KIND = "PodDisruptionBudget"

LONGEST_JOB_BACKOFF = 600 * SECOND

_FIRST_BACKOFF = 10 * SECOND
_DEFAULT_BACKOFF_LIMIT = 6
_KILLED = 137, 143  # the exit codes of SIGKILL and SIGTERM


class Portion(NamedTuple):
    """A number of pods, or a percentage of them."""

    value: int
    is_percentage: bool

    def of(self, total: int, round_up: bool) -> int:
        return (total * self.value + 99 * round_up) // 100 if self.is_percentage else self.value


@dataclass(frozen=True, slots=True, kw_only=True)
class Controller(ClusterObject):
    replicas: int = 1
    names_a_node: bool = False  # its template sets nodeName, so no scheduler sees its pods
    retries: int | None = None  # how many more evictions a Job survives; None if there is no limit
    succeeded: int = 0  # a Job's pods, like the next
    failed: int = 0
    completions_left: int | None = None
    owner: str = ""  # the UID of its own controller
    suspended: bool = False
    is_a_gang: bool = False  # its pod template says so
    has_stray_gang_annotation: bool = False  # on itself, where its pods do not get it
    index_0_goes_first: bool = False  # its other pods are created only once that one is bound
    time_limit: TimeLimit = NO_LIMIT  # a Job's counts from `started`, even while its pods wait
    started: int = 0

    @property
    def pods_at_once(self) -> int:
        """How many pods it wants now."""
        if self.suspended or (self.completions_left is None and self.succeeded):
            return 0
        return self.replicas if self.completions_left is None else max(0, min(self.replicas, self.completions_left))

    @property
    def key(self) -> str:
        return workload_name(self.namespace, self.kind, self.name)


@dataclass(frozen=True, slots=True, kw_only=True)
class DisruptionBudget(ClusterObject):
    selector: Selector | None = ()  # None selects no pod; an unreadable selector covers its namespace
    min_available: Portion | None = None
    max_unavailable: Portion | None = None
    allowed: int | None = None  # status.disruptionsAllowed, if it has a status
    unready_may_go: bool = False

    @property
    def key(self) -> str:
        return self.namespace


def controller_fields(item: Json) -> Json:
    spec, status = mapping(item.get("spec"), "spec"), mapping(item.get("status"), "status")
    is_job, annotations = item["kind"] == "Job", mapping(dig(item, "metadata", "annotations"), "metadata.annotations")
    owners = mappings(dig(item, "metadata", "ownerReferences"), "metadata.ownerReferences")
    labels = mapping(dig(item, "metadata", "labels"), "metadata.labels")
    is_a_gang = jobs.asks_for_a_gang(dig(spec, "template", "metadata", "annotations", jobs.GANG))
    return {
        "replicas": _number(spec, "parallelism" if is_job else "replicas", 1),
        "names_a_node": bool(dig(spec, "template", "spec", "nodeName")),
        "retries": _retries(spec, status) if is_job else None,
        "succeeded": _number(status, "succeeded", 0),
        "failed": _number(status, "failed", 0),
        "completions_left": None if spec.get("completions") is None else _completions_left(spec, status),
        "owner": next((text(each.get("uid"), "an owner's uid") for each in owners if each.get("controller")), ""),
        "suspended": flag(spec.get("suspend"), "spec.suspend"),
        "is_a_gang": is_a_gang,
        "has_stray_gang_annotation": is_job and not is_a_gang and jobs.asks_for_a_gang(annotations.get(jobs.GANG)),
        "index_0_goes_first": jobs.EXCLUSIVE in annotations,
        "time_limit": read_time_limit(spec.get("activeDeadlineSeconds"), labels, annotations) if is_job else NO_LIMIT,
        "started": read_time(status["startTime"], "status.startTime") if status.get("startTime") else 0,
    }


def budget_fields(item: Json) -> Json:
    spec, status = mapping(item.get("spec"), "spec"), mapping(item.get("status"), "status")

    def portion(key: str) -> Portion | None:
        return None if spec.get(key) is None else read_portion(spec[key], f"spec.{key}")

    return {
        "selector": None if spec.get("selector") is None else read_label_selector(spec["selector"], "spec.selector"),
        "min_available": portion("minAvailable"),
        "max_unavailable": portion("maxUnavailable"),
        "allowed": _number(status, "disruptionsAllowed", 0) if "disruptionsAllowed" in status else None,
        "unready_may_go": spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    }


def job_backoff(failures: int) -> int:
    """How long the Job controller waits before it replaces a pod, after so many failures in a row."""
    return min(_FIRST_BACKOFF << min(max(0, failures - 1), 16), LONGEST_JOB_BACKOFF)


def read_portion(value: object, name: str) -> Portion:
    if isinstance(value, str) and (percentage := re.fullmatch(r"([0-9]{1,3}) ?%", value.strip())):
        return Portion(int(percentage[1]), True)
    if (number := as_integer(value)) is None or number < 0:
        raise Invalid(f"{name} must be a number of pods or a percentage such as 10%, not {shown(value)}")
    return Portion(number, False)


def _number(section: Json, key: str, default: int) -> int:
    return default if section.get(key) is None else integer(section[key], key)


def _completions_left(spec: Json, status: Json) -> int:
    """An index that has failed for good is not run again. They are listed like `1,3-5`."""
    spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text(status.get("failedIndexes"), "status.failedIndexes"))
    given_up = sum(int(last or first) - int(first) + 1 for first, last in spans)
    return _number(spec, "completions", 0) - _number(status, "succeeded", 0) - given_up


def _retries(spec: Json, status: Json) -> int | None:
    """A Job counts an evicted pod as failed, unless the first matching rule of its failure policy says otherwise."""
    rules = mappings(dig(spec, "podFailurePolicy", "rules"), "spec.podFailurePolicy.rules")
    actions = [next((rule.get("action") for rule in rules if _matches(rule, code)), "Count") for code in _KILLED]
    if all(action == "Ignore" for action in actions):
        return None
    if any(action not in ("Ignore", "Count") for action in actions):
        return 0
    limit = _number(spec, "backoffLimitPerIndex", _number(spec, "backoffLimit", _DEFAULT_BACKOFF_LIMIT))
    return max(0, limit - _number(status, "failed", 0))


def _matches(rule: Json, exit_code: int) -> bool:
    """Whether a failure policy rule matches an evicted pod whose container exits with this code."""
    if codes := mapping(rule.get("onExitCodes"), "onExitCodes"):
        listed = [integer(each, "an exit code") for each in sequence(codes.get("values"), "onExitCodes.values")]
        return (exit_code in listed) == (codes.get("operator") == "In")
    return any(
        each.get("type") == "DisruptionTarget" and str(each.get("status", "True")).lower() == "true"
        for each in mappings(rule.get("onPodConditions"), "onPodConditions")
    )
