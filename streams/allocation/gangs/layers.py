"""Which node labels make up the layers of the network, and in which order."""

from collections.abc import Mapping, Sequence

from streams.allocation.cache.node_table import NodeTable
from streams.model.ecosystem.network_labels import UNKNOWN_VALUES, fabric_labels, nvlink_labels
from streams.model.network import HOSTNAME, Layer, NetworkTopology


def cluster_layers(configured: Sequence[str], topology: NetworkTopology | None, table: NodeTable) -> tuple[Layer, ...]:
    """From the widest. The policy's come first, then the ClusterNetworkTopology's, and then the well-known labels."""
    if configured:
        return tuple(_layer(key) for key in dict.fromkeys(configured) if key != HOSTNAME)
    if topology and not topology.error:
        return topology.layers
    layers = tuple(map(_layer, fabric_labels(table.count_with_label)))
    for key in nvlink_labels(table.count_with_label):
        layers = with_label(layers, key, table)
    return layers


def with_label(layers: tuple[Layer, ...], key: str, table: NodeTable) -> tuple[Layer, ...]:
    """Adds a layer for the label, below the layers that cut none of its domains in two, and above the rest."""
    new = _layer(key)
    nodes = [labels for labels in map(table.labels_of, table.nodes) if domain_in(new, labels)]
    count = len({labels[key] for labels in nodes})

    def is_wider(layer: Layer) -> bool:
        return len({(labels[key], domain_in(layer, labels)) for labels in nodes}) == count

    others = [layer for layer in layers if layer.name != key]
    wider = [layer for layer in others if is_wider(layer) and any(domain_in(layer, labels) for labels in nodes)]
    return (*wider, new, *(layer for layer in others if layer not in wider))


def domain_in(layer: Layer, labels: Mapping[str, str]) -> str | None:
    return next((labels[key] for key in layer.label_keys if labels.get(key, "") not in UNKNOWN_VALUES), None)


def _layer(key: str) -> Layer:
    return Layer(key, (key,))
