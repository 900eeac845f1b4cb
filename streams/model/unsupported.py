"""Hard constraints that are not implemented. Each is refused by name, never ignored."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from streams.model import names
from streams.model.fields import Json, mapping, mappings, sequence, text
from streams.model.node_rules import REQUIRED
from streams.model.resources import Totals
from streams.model.selectors import Selector, read_label_selector, selects

GANG = "a gang (pod group)"


class AntiAffinity(NamedTuple):
    """A required anti-affinity term. It binds the pods that it matches, not only its owner."""

    namespaces: tuple[str, ...] | None  # None: possibly any
    selector: Selector

    def matches(self, namespace: str, labels: Mapping[str, str]) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and selects(self.selector, labels)


def unsupported_constraints(
    spec: Json, labels: Mapping[str, str], annotations: Mapping[str, str], totals: Totals
) -> Iterator[str]:
    if _required_terms(spec, "podAffinity"):
        yield "required pod affinity (podAffinity)"
    if _required_terms(spec, "podAntiAffinity"):
        yield "required pod anti-affinity (podAntiAffinity)"
    spread = mappings(spec.get("topologySpreadConstraints"), "spec.topologySpreadConstraints")
    if any(constraint.get("whenUnsatisfiable") != "ScheduleAnyway" for constraint in spread):
        yield "required topology spread (topologySpreadConstraints)"
    if annotations.get(names.GANG_NAME) or any(map(labels.get, names.GANG_LABELS)):
        yield GANG
    volumes = mappings(spec.get("volumes"), "spec.volumes")
    for source in ("persistentVolumeClaim", "ephemeral"):
        if any(volume.get(source) is not None for volume in volumes):
            yield f"a volume claim ({source})"
    if sequence(spec.get("resourceClaims"), "spec.resourceClaims"):
        yield "a resource claim (resourceClaims)"
    if any(name.startswith(names.NPU_PREFIX) for name, _ in totals):
        yield f"an NPU ({names.NPU_PREFIX}*)"
    for annotation in (names.RESERVATION_AFFINITY, names.NUMA_TOPOLOGY_SPEC):
        if annotations.get(annotation):
            yield f"the annotation {annotation}"


def read_anti_affinity(spec: Json, namespace: str) -> tuple[AntiAffinity, ...]:
    found = []
    for term in _required_terms(spec, "podAntiAffinity"):
        if term.get("labelSelector") is not None:
            listed = tuple(text(name, "namespaces") for name in sequence(term.get("namespaces"), "namespaces"))
            namespaces = (listed or (namespace,)) if term.get("namespaceSelector") is None else None
            found.append(AntiAffinity(namespaces, read_label_selector(term["labelSelector"], "labelSelector")))
    return tuple(dict.fromkeys(found))


def _required_terms(spec: Json, field: str) -> list[Json]:
    affinity = mapping(mapping(spec.get("affinity"), "spec.affinity").get(field), field)
    return mappings(affinity.get(REQUIRED), f"{field}.{REQUIRED}")
