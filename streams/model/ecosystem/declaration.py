"""What the reader of one project's gangs is given, and what it returns."""

from collections.abc import Mapping
from typing import NamedTuple

from streams.model.fields import Json
from streams.model.gang import GangSpec, GroupRef


class PodFields(NamedTuple):
    namespace: str
    name: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    spec: Json


class Declaration(NamedTuple):
    gang: str  # its name within the namespace
    group: GroupRef | None = None
    spec: GangSpec = GangSpec()
    task: str = ""


def by_pod_group(pod: PodFields, kind: str, name: str | None, task: str = "") -> Declaration | None:
    return Declaration(name, GroupRef(kind, f"{pod.namespace}/{name}"), task=task) if name else None
