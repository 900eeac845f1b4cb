"""The annotations and labels with which users tell other projects' evictors to leave a pod or a node alone.

A value that cannot be read protects, since whoever set the key most likely meant it to, and an eviction is final.
"""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

from streams.model.durations import read_duration
from streams.model.fields import Invalid
from streams.model.instants import microseconds
from streams.model.koordinator import names

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
VOLCANO_PREEMPTABLE = "volcano.sh/preemptable"
KAI_PREEMPTIBILITY = "kai.scheduler/preemptibility"

_YES = frozenset(("true", "t", "1", "yes", "y", "on"))
_NO = frozenset(("false", "f", "0", "no", "n", "off", "never"))
_LONGEST = timedelta(days=3650)  # A longer protection counts as one without an end.

# Each annotation of a pod, and the values with which it does not protect.
_HARMLESS: dict[str, frozenset[str]] = {
    DO_NOT_DISRUPT: _NO,
    "karpenter.sh/do-not-evict": _NO,
    "cluster-autoscaler.kubernetes.io/safe-to-evict": _YES,
    "descheduler.alpha.kubernetes.io/prefer-no-eviction": frozenset(),
    VOLCANO_PREEMPTABLE: _YES,
}
POD_ANNOTATIONS = (*_HARMLESS, names.EVICT)
NODE_ANNOTATIONS = (SCALE_DOWN_DISABLED, DO_NOT_DISRUPT)


class Protection(NamedTuple):
    key: str  # of the annotation or label
    lasts: int | None = None  # from the pod's start; None if it never ends

    @property
    def forbids_preemption(self) -> bool:
        """The other keys are meant only for autoscalers and deschedulers."""
        return self.key in (VOLCANO_PREEMPTABLE, KAI_PREEMPTIBILITY)


def pod_protection(annotations: Mapping[str, str], labels: Mapping[str, object]) -> Protection | None:
    """The strongest, if the pod has several."""
    is_labelled = VOLCANO_PREEMPTABLE in labels or KAI_PREEMPTIBILITY in labels
    if not is_labelled and annotations.keys().isdisjoint(POD_ANNOTATIONS):
        return None
    given = {key: _word(annotations[key]) for key in POD_ANNOTATIONS if key in annotations}
    if VOLCANO_PREEMPTABLE in labels:
        given.setdefault(VOLCANO_PREEMPTABLE, _word(labels[VOLCANO_PREEMPTABLE]))
    keys = [names.EVICT] if given.get(names.EVICT) in _NO else []
    keys += (key for key, harmless in _HARMLESS.items() if key in given and given[key] not in harmless)
    if _word(labels.get(KAI_PREEMPTIBILITY, "preemptible")) != "preemptible":
        keys.append(KAI_PREEMPTIBILITY)
    if keys == [DO_NOT_DISRUPT]:
        with suppress(Invalid):
            if (duration := read_duration(given[DO_NOT_DISRUPT])) <= _LONGEST:
                return Protection(DO_NOT_DISRUPT, microseconds(duration))
    return Protection(keys[-1]) if keys else None


def node_protection(annotations: object) -> str:
    """The key of the annotation that protects the node's pods, or ""."""
    given = annotations if isinstance(annotations, dict) else {}
    return next((key for key in NODE_ANNOTATIONS if key in given and _word(given[key]) not in _NO), "")


def volunteers(annotations: Mapping[str, str]) -> bool:
    """Whether the pod asks to be evicted. The upstream descheduler would take even "false" for that."""
    return names.EVICT in annotations and _word(annotations[names.EVICT]) not in _NO


def _word(value: object) -> str:
    return str(value).strip().lower()
