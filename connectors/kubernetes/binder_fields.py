"""The fields that only the binder reads. They change often, so they stay out of the topics."""

from connectors.kubernetes import resource_claims
from connectors.kubernetes.kinds import trimmed
from connectors.kubernetes.pods import CONDITION_MESSAGE, NOMINATED_NODE, with_condition
from connectors.kubernetes.taints import OUR_TAINTS, our_taints
from connectors.kubernetes.trimming import Json

_ADDED_KEYS = frozenset((CONDITION_MESSAGE, NOMINATED_NODE, OUR_TAINTS))


def with_binder_fields(item: Json) -> Json | None:
    """Trims an object, but keeps those fields."""
    if item["kind"] == resource_claims.KIND.name:
        return resource_claims.with_conditions(item)
    if item["kind"] == "Pod":
        return with_condition(item)
    kept = trimmed(item)
    return kept | {OUR_TAINTS: ours} if kept and item["kind"] == "Node" and (ours := our_taints(item)) else kept


def without_binder_fields(item: Json) -> Json:
    if item["kind"] == resource_claims.KIND.name:
        item = resource_claims.KIND.trim(item)
    return {key: value for key, value in item.items() if key not in _ADDED_KEYS}
