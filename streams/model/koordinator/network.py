"""Reads Koordinator's ClusterNetworkTopology, and a gang's annotation that says how closely to gather it."""

from streams.model.fields import (
    Invalid,
    Json,
    dig,
    embedded,
    integer,
    known_keys,
    mappings,
    one_of,
    shown,
    text,
    text_list,
)
from streams.model.network import CLUSTER_LAYER, LARGEST_MULTIPLE, NODE_LAYER, GatherRule, Layer

TOPOLOGY_NAME = "default"  # Koordinator reads only the object of this name


def topology_fields(item: Json) -> Json:
    field = "spec.networkTopologySpec"
    entries = mappings(dig(item, "spec", "networkTopologySpec"), field)
    by_name = {text(entry.get("topologyLayer"), f"{field}: topologyLayer"): entry for entry in entries}
    if NODE_LAYER not in by_name:
        raise Invalid(f"{field} must end in {NODE_LAYER}")
    layers: list[Layer] = []
    entry = by_name.pop(NODE_LAYER)
    while (name := text(entry.get("parentTopologyLayer"), "parentTopologyLayer")) not in ("", CLUSTER_LAYER):
        if name not in by_name:
            raise Invalid(f"{field}: the parent layer {shown(name)} is not defined, or is its own ancestor")
        entry = by_name.pop(name)
        layers.insert(0, Layer(name, text_list(entry.get("labelKey"), f"{field}: labelKey")))
    return {"layers": tuple(layers)}


def read_gather_rules(annotation: str, field: str) -> tuple[GatherRule, ...]:
    spec = known_keys(embedded(annotation, field), field, "gatherStrategy")
    return tuple(_gather(entry, field) for entry in mappings(spec.get("gatherStrategy"), f"{field}: gatherStrategy"))


def _gather(entry: Json, field: str) -> GatherRule:
    entry = known_keys(entry, field, "layer", "strategy", "podCountMultiple")
    if not (layer := text(entry.get("layer"), f"{field}: layer")):
        raise Invalid(f"{field}: a gather strategy needs a layer")
    strategy = one_of(entry.get("strategy"), f"{field}: strategy", ("MustGather", "PreferGather"))
    if not 0 <= (multiple := integer(entry.get("podCountMultiple"), f"{field}: podCountMultiple")) <= LARGEST_MULTIPLE:
        raise Invalid(f"{field}: podCountMultiple must be from 1 to {LARGEST_MULTIPLE}, not {multiple}")
    return GatherRule(layer, strategy == "MustGather", multiple or 1)
