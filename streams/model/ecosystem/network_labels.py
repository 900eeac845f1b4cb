"""The node labels with which clouds and NVIDIA's tools describe the network."""

from collections.abc import Callable

UNKNOWN_VALUES = ("", "no-imds-data")  # The second is OCI's.

_ZONE = "topology.kubernetes.io/zone"
_DEPTHS = range(10)  # AWS and Topograph number their layers, and fix no depth.

# Each publisher's labels, from the widest layer to the narrowest.
_FABRICS = (
    tuple(f"fabric.topograph.run/tier-{tier}" for tier in reversed(_DEPTHS)),
    tuple(f"network.topology.nvidia.com/{layer}" for layer in ("core", "spine", "leaf")),
    tuple(f"cloud.google.com/gce-topology-{layer}" for layer in ("block", "subblock", "host")),
    tuple(f"topology.k8s.aws/network-node-layer-{layer}" for layer in _DEPTHS),
    tuple(f"oci.oraclecloud.com/rdma.{layer}_id" for layer in ("hpc_island", "network_block", "local_block")),
    tuple(f"ib.coreweave.cloud/{layer}" for layer in ("fabric", "superpod", "leafgroup")),
    tuple(f"backend.coreweave.cloud/{layer}" for layer in ("fabric", "leafgroup")),
    ("ib/pkey", "ib/torset"),
)
_NVLINK_DOMAINS = (
    ("accelerator.topograph.run/domain", "accelerator.topograph.run/sub-domain"),
    ("network.topology.nvidia.com/accelerator",),
    ("nvidia.com/gpu.clique",),
    ("ds.coreweave.com/nvlink.domain",),
)


def fabric_labels(nodes_with: Callable[[str], int]) -> list[str]:
    """Those that the cluster has, from the widest. A zone is wider than any publisher's layers."""
    return [*filter(nodes_with, [_ZONE]), *_commonest(_FABRICS, nodes_with)]


def nvlink_labels(nodes_with: Callable[[str], int]) -> list[str]:
    """An NVLink domain may be narrower than a leaf switch, or span several. So these have no fixed place."""
    return _commonest(_NVLINK_DOMAINS, nodes_with)


def _commonest(publishers: tuple[tuple[str, ...], ...], nodes_with: Callable[[str], int]) -> list[str]:
    return list(filter(nodes_with, max(publishers, key=lambda keys: max(map(nodes_with, keys)))))
