"""The pool of a node or pod, by the policy's `poolLabel`."""

from collections.abc import Mapping

from streams.model.node_rules import NodeRules

DEFAULT_POOL = "default"


def pool_in(labels: Mapping[str, str], label: str | None) -> str:
    """`labels` are a node's, or a pod's nodeSelector."""
    return (label and labels.get(label)) or DEFAULT_POOL


def pool_asked(rules: NodeRules, label: str | None) -> str:
    return pool_in({each.key: each.values[0] for each in rules.selector}, label) if label else DEFAULT_POOL
