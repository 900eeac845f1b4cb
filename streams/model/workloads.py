"""Controllers and PodDisruptionBudgets: the objects that say how much eviction a workload can bear."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from streams.model.fields import Invalid, Json, as_integer, dig, frozen, integer, mapping, mappings, sequence, shown
from streams.model.pod import metadata_text, workload_name
from streams.model.selectors import Selector, read_label_selector

CONTROLLER_KINDS = ("ReplicaSet", "StatefulSet", "Job")
BUDGET_KIND = "PodDisruptionBudget"
WORKLOAD_KINDS = (*CONTROLLER_KINDS, BUDGET_KIND)

_DEFAULT_BACKOFF_LIMIT = 6
_KILLED = 137, 143  # the exit codes of SIGKILL and SIGTERM


class Portion(NamedTuple):
    """A number of pods, or a percentage of them."""

    value: int
    is_percentage: bool

    def of(self, total: int, round_up: bool) -> int:
        return (total * self.value + 99 * round_up) // 100 if self.is_percentage else self.value


@dataclass(frozen=True, slots=True)
class Controller:
    uid: str
    workload: str
    source: bytes = field(compare=False, repr=False)
    replicas: int = 1
    names_a_node: bool = False  # so its pods never reach a scheduler
    retries: int | None = None  # how many more evictions a Job survives; None: any number
    fault: str = ""


@dataclass(frozen=True, slots=True)
class DisruptionBudget:
    uid: str
    namespace: str
    name: str
    source: bytes = field(compare=False, repr=False)
    selector: Selector | None = ()  # None: no pod. One that cannot be read covers its namespace.
    min_available: Portion | None = None
    max_unavailable: Portion | None = None
    allowed: int | None = None  # by its status, if it has one
    unready_may_go: bool = False
    fault: str = ""


WorkloadObject = Controller | DisruptionBudget


def uid_of(item: Json) -> str:
    """A manifest has none, and is known by its name."""
    return metadata_text(item, "uid") or workload_of(item)


def workload_of(item: Json) -> str:
    return workload_name(_namespace(item), item["kind"], metadata_text(item, "name"))


def read_workload_object(item: Json) -> WorkloadObject:
    """Never raises: one that cannot be read still protects its pods."""
    uid, namespace, name = uid_of(item), _namespace(item), metadata_text(item, "name")
    workload, is_budget = workload_of(item), item["kind"] == BUDGET_KIND
    try:
        spec, status = mapping(item.get("spec"), "spec"), mapping(item.get("status"), "status")
        if is_budget:
            return _budget(DisruptionBudget(uid, namespace, name, frozen(item)), spec, status)
        is_job = item["kind"] == "Job"
        replicas = _number(spec, "parallelism" if is_job else "replicas", 1)
        names_a_node = bool(dig(spec, "template", "spec", "nodeName"))
        retries = _retries(spec, status) if is_job else None
        return Controller(uid, workload, frozen(item), replicas, names_a_node, retries)
    except Invalid as error:
        if is_budget:
            return DisruptionBudget(uid, namespace, name, frozen(item), fault=str(error))
        return Controller(uid, workload, frozen(item), fault=str(error))


def read_portion(value: object, name: str) -> Portion:
    if isinstance(value, str) and (percentage := re.fullmatch(r"([0-9]{1,3}) ?%", value.strip())):
        return Portion(int(percentage[1]), True)
    if (number := as_integer(value)) is None or number < 0:
        raise Invalid(f"{name} must be a number of pods or a percentage such as 10%, not {shown(value)}")
    return Portion(number, False)


def _namespace(item: Json) -> str:
    return metadata_text(item, "namespace") or "default"


def _number(section: Json, key: str, default: int) -> int:
    return default if section.get(key) is None else integer(section[key], key)


def _budget(known: DisruptionBudget, spec: Json, status: Json) -> DisruptionBudget:
    def portion(key: str) -> Portion | None:
        return None if spec.get(key) is None else read_portion(spec[key], f"spec.{key}")

    return replace(
        known,
        selector=None if spec.get("selector") is None else read_label_selector(spec["selector"], "spec.selector"),
        min_available=portion("minAvailable"),
        max_unavailable=portion("maxUnavailable"),
        allowed=_number(status, "disruptionsAllowed", 0) if "disruptionsAllowed" in status else None,
        unready_may_go=spec.get("unhealthyPodEvictionPolicy") == "AlwaysAllow",
    )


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
    """Whether it matches an evicted pod whose container ends so."""
    if codes := mapping(rule.get("onExitCodes"), "onExitCodes"):
        listed = [integer(each, "an exit code") for each in sequence(codes.get("values"), "onExitCodes.values")]
        return (exit_code in listed) == (codes.get("operator") == "In")
    return any(
        each.get("type") == "DisruptionTarget" and str(each.get("status", "True")).lower() == "true"
        for each in mappings(rule.get("onPodConditions"), "onPodConditions")
    )
