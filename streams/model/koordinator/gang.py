"""Pods that start together: a pod's membership, a PodGroup, and the settings that the two give."""

import re
from collections.abc import Mapping
from functools import lru_cache

import orjson

from streams.model.durations import read_duration
from streams.model.fields import Invalid, Json, as_integer, dig, integer, mapping, one_of, shown, text_list, texts
from streams.model.gang import (
    DEFAULT_WAITING_TIME,
    ONCE_SATISFIED,
    ONLY_WAITING,
    WAITING_AND_RUNNING,
    GangAnnotations,
    GangSettings,
    Membership,
    PodGroup,
)
from streams.model.instants import SECOND, microseconds
from streams.model.koordinator import names
from streams.model.koordinator.network import read_gather_rules

_SETTINGS = (
    *(names.GANG_MINIMUM, names.GANG_WAITING_TIME, names.GANG_GROUPS),
    *(names.GANG_MATCH_POLICY, names.GANG_TOPOLOGY, names.NETWORK_SELECTOR),
)
_LONGEST_WAITING_TIME = 365 * 86_400 * SECOND
_DIGITS = re.compile(r"[0-9]+")


def read_membership(
    namespace: str, name: str, labels: Mapping[str, str], annotations: Mapping[str, str]
) -> Membership | None:
    first, second = names.GANG_LABELS
    if not (gang := labels.get(first) or labels.get(second) or annotations.get(names.GANG_NAME)):
        return None
    if names.GANG_MINIMUM_LABEL in labels:
        annotations = {**annotations, names.GANG_MINIMUM: labels[names.GANG_MINIMUM_LABEL]}
    index = as_integer(annotations.get(names.GANG_RANK))
    # Numbers are zero-padded, so that worker-10 sorts after worker-9.
    rank = float("inf") if index is None else index, _DIGITS.sub(lambda digits: digits[0].zfill(12), name)
    return Membership(f"{namespace}/{gang}", _settings_in(annotations), rank)


def pod_group_fields(item: Json) -> Json:
    spec = mapping(item.get("spec"), "spec")
    annotations = texts(dig(item, "metadata", "annotations"), "metadata.annotations")
    if spec.get("minMember") is not None:
        annotations[names.GANG_MINIMUM] = str(integer(spec["minMember"], "spec.minMember"))
    if (seconds := integer(spec.get("scheduleTimeoutSeconds"), "spec.scheduleTimeoutSeconds")) > 0:
        annotations[names.GANG_WAITING_TIME] = f"{min(seconds, _LONGEST_WAITING_TIME // SECOND)}s"
    return {"annotations": _settings_in(annotations)}


@lru_cache(maxsize=4096)
def read_settings(gang: str, of_pod: GangAnnotations, group: PodGroup | None) -> GangSettings:
    """Merges a pod's gang settings with its PodGroup's. The PodGroup wins where both give one."""
    if group and group.error:
        return GangSettings(error=f"its PodGroup cannot be read: {group.error}")
    annotations = dict(of_pod + (group.annotations if group else ()))
    if not group and names.GANG_MINIMUM not in annotations:
        return GangSettings(error=f"it has no PodGroup, and its pods have no {names.GANG_MINIMUM}")
    try:
        return _settings(gang, {key: value.strip() for key, value in annotations.items()})
    except Invalid as error:
        return GangSettings(error=str(error))


def _settings_in(annotations: Mapping[str, str]) -> GangAnnotations:
    if (alias := annotations.get(names.GANG_MATCH_POLICY_ALIAS)) and not annotations.get(names.GANG_MATCH_POLICY):
        annotations = {**annotations, names.GANG_MATCH_POLICY: alias}
    return tuple((key, annotations[key]) for key in _SETTINGS if annotations.get(key))


def _settings(gang: str, annotations: dict[str, str]) -> GangSettings:
    if (minimum := integer(annotations.get(names.GANG_MINIMUM), names.GANG_MINIMUM)) < 0:
        raise Invalid(f"its minimum must not be negative, but is {minimum}")
    try:
        waiting_time = microseconds(read_duration(annotations.get(names.GANG_WAITING_TIME, 0)))
    except Invalid as error:
        raise Invalid(f"{names.GANG_WAITING_TIME} {error}") from None
    policies, topology = (ONCE_SATISFIED, ONLY_WAITING, WAITING_AND_RUNNING), annotations.get(names.GANG_TOPOLOGY)
    return GangSettings(
        max(1, minimum),
        min(waiting_time, _LONGEST_WAITING_TIME) or DEFAULT_WAITING_TIME,
        one_of(annotations.get(names.GANG_MATCH_POLICY), names.GANG_MATCH_POLICY, policies) or ONCE_SATISFIED,
        _groups(annotations.get(names.GANG_GROUPS, "[]"), gang.partition("/")[0]),
        read_gather_rules(topology, names.GANG_TOPOLOGY) if topology else None,
        annotations.get(names.NETWORK_SELECTOR, ""),
    )


def _groups(annotation: str, namespace: str) -> tuple[str, ...]:
    try:
        listed = text_list(orjson.loads(annotation), names.GANG_GROUPS)
    except orjson.JSONDecodeError:
        raise Invalid(f'{names.GANG_GROUPS} must be a JSON list such as ["team/a"], not {shown(annotation)}') from None
    return tuple(name if "/" in name else f"{namespace}/{name}" for name in listed)
