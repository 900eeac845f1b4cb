"""Finds scheduling fields that are misspelt or wrongly indented in a typed manifest.

kubectl would refuse such a pod. Trimming would drop the field, and the pod would be placed without it.
"""

from collections.abc import Iterator
from typing import Any

_AT_LEVEL = {
    "the pod": ("metadata", "spec"),
    "metadata": ("namespace", "labels", "annotations"),
    "spec": ("containers", "initContainers", "resources", "nodeName", "nodeSelector", "affinity", "tolerations"),
    "a container": ("resources",),
    "resources": ("requests", "limits"),
}


def _loosely(key: str) -> str:
    return key.lower().replace("_", "").removesuffix("s")


_INTENDED = {_loosely(key): key for keys in _AT_LEVEL.values() for key in keys}


def slip_in(pod: dict[str, Any]) -> str | None:
    for level, fields in _levels(pod):
        for key in fields if isinstance(fields, dict) else ():
            intended = _INTENDED.get(_loosely(key))
            if intended and intended not in _AT_LEVEL[level]:
                return f"{key} does not belong directly under {level}; check its indentation"
            if intended and key != intended:
                return f"{key} must be spelled {intended}"
    return None


def _levels(pod: dict[str, Any]) -> Iterator[tuple[str, object]]:
    spec = pod.get("spec")
    yield from (("the pod", pod), ("metadata", pod.get("metadata")), ("spec", spec))
    for field in ("containers", "initContainers"):
        containers = spec.get(field) if isinstance(spec, dict) else None
        for container in containers if isinstance(containers, list) else ():
            if isinstance(container, dict):
                yield from (("a container", container), ("resources", container.get("resources")))
