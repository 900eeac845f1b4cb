"""Hard constraints that are not implemented. A pod with one is refused with its name, and never placed without it."""

from collections.abc import Iterator, Mapping

from streams.model.fields import Json, sequence
from streams.model.koordinator import names
from streams.model.resources import Totals


def unsupported_constraints(spec: Json, annotations: Mapping[str, str], totals: Totals) -> Iterator[str]:
    if sequence(spec.get("resourceClaims"), "spec.resourceClaims"):
        yield "a resource claim (resourceClaims)"
    if any(name.startswith(names.NPU_PREFIX) for name, _ in totals):
        yield f"an NPU ({names.NPU_PREFIX}*)"
    for annotation in (names.RESERVATION_AFFINITY, names.NUMA_TOPOLOGY_SPEC):
        if annotations.get(annotation):
            yield f"the annotation {annotation}"
