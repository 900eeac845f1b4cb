"""What to do about a pod whose pool has no nodes, as when its name is mistyped."""

from difflib import get_close_matches

from streams.allocation import Engine
from streams.inspection.explanation import Remedy
from streams.inspection.words import some
from streams.model import Pod
from streams.model.pools import DEFAULT_POOL, pool_in


def pools_with_nodes(cluster: Engine) -> list[str]:
    """Empty if the policy has no pools."""
    if not (label := cluster.policy.pool_label):
        return []
    nodes = (each.row.node for each in cluster.state.ledger.nodes.values())
    return sorted({pool_in(node.labels, label) for node in nodes if node})


def for_an_empty_pool(cluster: Engine, pod: Pod) -> tuple[Remedy, ...]:
    """Empty if the pool has nodes. `cluster` has those of all partitions."""
    label, pools, asked = cluster.policy.pool_label, pools_with_nodes(cluster), cluster.state.pool_of(pod)
    if not pools or asked in pools:
        return ()
    close = get_close_matches(asked, pools, n=1)
    listed = some(close + [each for each in pools if each not in close])
    wanted = f"without the label {label}" if asked == DEFAULT_POOL else f"with the label {label}={asked}"
    return (
        Remedy("fix", f"Set {label} in its nodeSelector to a pool that has nodes: {listed}."),
        Remedy("node", f"Add a node {wanted}, if the pool {asked} is meant."),
    )
