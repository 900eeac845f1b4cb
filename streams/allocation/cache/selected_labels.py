"""Which node labels anything selects by. A change in any other label is of no concern to a waiting pod."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from streams.model import ClusterObject, NodeRules, Pod, Policy
from streams.model.constraints import REFUSED_NODE_LABELS
from streams.model.dra.claims import ResourceClaim
from streams.model.dra.slices import ResourceSlice
from streams.model.ecosystem import nvidia
from streams.model.ecosystem.network_labels import fabric_labels, nvlink_labels
from streams.model.gang import GangSpec, PodGroup
from streams.model.network import NetworkTopology
from streams.model.selectors import Selector
from streams.model.volumes import ZONE_LABELS, StorageClass, Volume


class SelectedLabels:
    """It leaves out the labels that only say what devices a node has, which `NodeInfo.as_labelled` covers."""

    def __init__(self, policy: Policy) -> None:
        always = *REFUSED_NODE_LABELS, *ZONE_LABELS, *nvidia.MODEL_LABELS, *policy.gangs.network_layers
        self._users = Counter((*always, policy.pool_label))  # by key

    def count(self, user: Pod | ClusterObject, sign: int) -> None:
        for key in _of_pod(user) if isinstance(user, Pod) else _of_object(user):
            self._users[key] += sign
            if not self._users[key]:
                del self._users[key]

    def has_any(self, keys: Collection[str]) -> bool:
        is_of_the_network = fabric_labels(keys.__contains__) or nvlink_labels(keys.__contains__)
        return bool(is_of_the_network) or any(key in self._users for key in keys)


def _of_pod(pod: Pod) -> tuple[str, ...]:
    keys = _of_rules(pod.shape.rules)
    if pod.relations:
        keys += tuple(term.key for terms in pod.relations for term in terms)
    return (*keys, *_of_gang(pod.gang.spec)) if pod.gang else keys


@lru_cache(maxsize=4096)
def _of_rules(rules: NodeRules) -> tuple[str, ...]:
    preferred = (term for _, term in rules.preferred)
    return tuple(_in((rules.selector, rules.isolation, rules.os, *(rules.required or ()), *preferred)))


def _of_gang(spec: GangSpec) -> Iterator[str]:
    return (rule.layer for rule in spec.rules if rule.is_label)


def _of_object(item: ClusterObject) -> Iterable[str]:
    match item:
        case Volume() | StorageClass():
            return _in(item.nodes)
        case ResourceSlice():
            return _in(term for reach in item.reaches for term in reach.terms or ())
        case ResourceClaim(allocation=allocation) if allocation:
            return _in(allocation.nodes)
        case NetworkTopology():
            return (key for layer in item.layers for key in layer.label_keys)
        case PodGroup():
            return (key for _, spec in item.specs for key in _of_gang(spec))
    return ()


def _in(selectors: Iterable[Selector] | None) -> Iterator[str]:
    return (requirement.key for selector in selectors or () for requirement in selector)
