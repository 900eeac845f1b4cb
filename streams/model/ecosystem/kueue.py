"""Kueue's pod groups, and its annotations for topology-aware scheduling."""

from collections.abc import Iterator

import orjson

from streams.model.ecosystem.declaration import Declaration, PodFields
from streams.model.fields import Invalid, as_integer, dig, sequence, shown
from streams.model.gang import GangSpec, read_minimum
from streams.model.network import HOSTNAME, LARGEST_MULTIPLE, GatherRule

GROUP_NAME = "kueue.x-k8s.io/pod-group-name"  # a label or an annotation
QUEUE_NAME = "kueue.x-k8s.io/queue-name"  # a label on a job that Kueue is to admit
GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
GROUP_INDEX = "kueue.x-k8s.io/pod-group-pod-index"
FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
UNCONSTRAINED = "kueue.x-k8s.io/podset-unconstrained-topology"
SLICE_LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
SLICE_LEVELS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
TOPOLOGY_ANNOTATIONS = (REQUIRED, PREFERRED, SLICE_LEVEL, SLICE_LEVELS)
TOPOLOGY_GATE = "kueue.x-k8s.io/topology"


def declaration(pod: PodFields) -> Declaration | None:
    name = pod.annotations.get(GROUP_NAME) or pod.labels.get(GROUP_NAME)
    # Fast admission is for pods that are created one by one, each once the last is ready, as in a StatefulSet.
    if not name or pod.annotations.get(FAST_ADMISSION) == "true":
        return None
    return Declaration(name, spec=GangSpec.reading("minimum", lambda: _size(pod)))


def asks_for_a_domain(pod: PodFields) -> bool:
    return any(map(pod.annotations.get, TOPOLOGY_ANNOTATIONS))


def topology_spec(pod: PodFields) -> GangSpec:
    """Kueue puts its choice into the node selector as it lifts its gate: the hostname, or else every level."""
    if not asks_for_a_domain(pod):
        return GangSpec.of(anywhere=True) if pod.annotations.get(UNCONSTRAINED) == "true" else GangSpec()
    # A gated member's rules would bind the others, for which Kueue may have chosen several domains.
    if _selects(pod, HOSTNAME) or _awaits_kueues_choice(pod):
        return GangSpec()
    rules = tuple(rule for rule in _rules(pod) if not _selects(pod, rule.layer))
    return GangSpec(rules=rules, refused=tuple(_refused(pod)))


def _awaits_kueues_choice(pod: PodFields) -> bool:
    gates = sequence(pod.spec.get("schedulingGates"), "spec.schedulingGates")
    return any(dig(gate, "name") == TOPOLOGY_GATE for gate in gates)


def _size(pod: PodFields) -> int:
    if not (size := pod.annotations.get(GROUP_SIZE, "").strip()):
        raise Invalid(f"its pods have {GROUP_NAME} but no {GROUP_SIZE}")
    return read_minimum(size, GROUP_SIZE)


def _rules(pod: PodFields) -> Iterator[GatherRule]:
    for key, must in (REQUIRED, True), (PREFERRED, False):
        if label := pod.annotations.get(key):
            yield GatherRule(label, must, is_label=True)
    if (label := pod.annotations.get(SLICE_LEVEL)) and (size := _slice_size(pod)):
        yield GatherRule(label, False, size, is_label=True)


def _refused(pod: PodFields) -> Iterator[str]:
    if (levels := pod.annotations.get(SLICE_LEVELS)) and not _selects_each(pod, levels):
        yield SLICE_LEVELS
    if (label := pod.annotations.get(SLICE_LEVEL)) and not _slice_size(pod) and not _selects(pod, label):
        given = pod.annotations.get(SLICE_SIZE)
        yield f"a {SLICE_SIZE} of {shown(given)}" if given else f"{SLICE_LEVEL} without {SLICE_SIZE}"


def _slice_size(pod: PodFields) -> int | None:
    size = as_integer(pod.annotations.get(SLICE_SIZE))
    return size if size and 0 < size <= LARGEST_MULTIPLE else None


def _selects_each(pod: PodFields, slice_levels: str) -> bool:
    try:
        levels = orjson.loads(slice_levels)
    except orjson.JSONDecodeError:
        return False
    labels = [dig(each, "topology") for each in levels] if isinstance(levels, list) else []
    return bool(labels) and all(isinstance(label, str) and _selects(pod, label) for label in labels)


def _selects(pod: PodFields, label: str) -> bool:
    return dig(pod.spec, "nodeSelector", label) is not None
