"""Koordinator's gangs. Its annotations also work on the pods and PodGroups of any other form of gang."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import orjson

from streams.model.durations import read_duration
from streams.model.fields import Invalid, one_of, shown, text_list
from streams.model.gang import (
    DEFAULT_WAITING_TIME,
    LONGEST_WAITING_TIME,
    ONCE_SATISFIED,
    ONLY_WAITING,
    WAITING_AND_RUNNING,
    GangSpec,
    read_minimum,
)
from streams.model.instants import microseconds
from streams.model.koordinator import names
from streams.model.koordinator.network import read_gather_rules

POD_GROUP = "PodGroup"

_SETTINGS = (
    *(names.GANG_MINIMUM, names.GANG_WAITING_TIME, names.GANG_GROUPS),
    *(names.GANG_MATCH_POLICY_ALIAS, names.GANG_MATCH_POLICY, names.GANG_TOPOLOGY, names.NETWORK_SELECTOR),
)


def gang_name(labels: Mapping[str, str], annotations: Mapping[str, str]) -> str | None:
    first, second = names.GANG_LABELS
    return labels.get(first) or labels.get(second) or annotations.get(names.GANG_NAME)


def spec_in(namespace: str, labels: Mapping[str, str], annotations: Mapping[str, str]) -> GangSpec:
    if names.GANG_MINIMUM_LABEL in labels:
        annotations = {**annotations, names.GANG_MINIMUM: labels[names.GANG_MINIMUM_LABEL]}
    return _spec(namespace, tuple((key, annotations[key]) for key in _SETTINGS if annotations.get(key)))


@lru_cache(maxsize=4096)
def _spec(namespace: str, given: tuple[tuple[str, str], ...]) -> GangSpec:
    readers: dict[str, tuple[str, Callable[[str], object]]] = {
        names.GANG_MINIMUM: ("minimum", partial(read_minimum, field=names.GANG_MINIMUM)),
        names.GANG_WAITING_TIME: ("waiting_time", _waiting_time),
        names.GANG_GROUPS: ("groups", partial(_groups, namespace=namespace)),
        names.GANG_MATCH_POLICY_ALIAS: ("match_policy", _match_policy),
        names.GANG_MATCH_POLICY: ("match_policy", _match_policy),
        names.GANG_TOPOLOGY: (
            "gather_rules",
            lambda text: read_gather_rules(text, names.GANG_TOPOLOGY) if text else None,
        ),
        names.NETWORK_SELECTOR: ("peers", str),
    }
    return GangSpec.merged(
        GangSpec.reading(readers[key][0], partial(readers[key][1], text.strip())) for key, text in given
    )


def _waiting_time(annotation: str) -> int:
    try:
        return min(microseconds(read_duration(annotation)), LONGEST_WAITING_TIME) or DEFAULT_WAITING_TIME
    except Invalid as error:
        raise Invalid(f"{names.GANG_WAITING_TIME} {error}") from None


def _match_policy(annotation: str) -> str:
    policies = ONCE_SATISFIED, ONLY_WAITING, WAITING_AND_RUNNING
    return one_of(annotation, names.GANG_MATCH_POLICY, policies) or ONCE_SATISFIED


def _groups(annotation: str, namespace: str) -> tuple[str, ...]:
    try:
        listed = text_list(orjson.loads(annotation), names.GANG_GROUPS)
    except orjson.JSONDecodeError:
        raise Invalid(f'{names.GANG_GROUPS} must be a JSON list such as ["team/a"], not {shown(annotation)}') from None
    return tuple(name if "/" in name else f"{namespace}/{name}" for name in listed)
