"""A pod's inter-pod affinity, anti-affinity and topology spread constraints."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streams.model.cluster_object import ClusterObject
from streams.model.fields import Invalid, Json, dig, integer, mapping, mappings, one_of, text, text_list, texts
from streams.model.node_rules import PREFERRED, REQUIRED, read_weight
from streams.model.selectors import Requirement, Selector, read_label_selector, selects

_NO_POD: Selector = (Requirement("", "In", ()),)
_POLICIES = ("Honor", "Ignore")


@dataclass(frozen=True, slots=True, kw_only=True)
class Namespace(ClusterObject):
    labels: dict[str, str] = field(default_factory=dict)


class PodSet(NamedTuple):
    selector: Selector
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None  # selects namespaces besides the listed ones

    def has(self, namespace: str, labels: Mapping[str, str], namespace_labels: Mapping[str, str]) -> bool:
        by_label = self.namespace_selector is not None and selects(self.namespace_selector, namespace_labels)
        return (by_label or namespace in self.namespaces) and selects(self.selector, labels)


class AffinityTerm(NamedTuple):
    pods: PodSet
    key: str  # the topologyKey: nodes with the same value of it are one domain
    weight: int = 0  # 0 if it is required; negative for a preferred anti-affinity


class SpreadConstraint(NamedTuple):
    pods: PodSet
    key: str
    max_skew: int
    min_domains: int
    required: bool
    honours_affinity: bool
    honours_taints: bool


class Relations(NamedTuple):
    affinity: tuple[AffinityTerm, ...]
    anti_affinity: tuple[AffinityTerm, ...]
    preferred: tuple[AffinityTerm, ...]
    spread: tuple[SpreadConstraint, ...]

    @property
    def has_preferences(self) -> bool:
        return bool(self.preferred) or not all(each.required for each in self.spread)


def namespace_fields(item: Json) -> Json:
    return {"labels": texts(dig(item, "metadata", "labels"), "metadata.labels")}


def read_relations(spec: Json, namespace: str, labels: Mapping[str, str]) -> Relations | None:
    affinity = mapping(spec.get("affinity"), "spec.affinity")
    required, preferred = [], []
    for name, sign in (("podAffinity", 1), ("podAntiAffinity", -1)):
        section = mapping(affinity.get(name), name)
        terms = mappings(section.get(REQUIRED), f"{name}.{REQUIRED}")
        required.append(tuple(dict.fromkeys(_term(term, name, namespace, labels) for term in terms)))
        for entry in mappings(section.get(PREFERRED), f"{name}.{PREFERRED}"):
            term = _term(mapping(entry.get("podAffinityTerm"), "podAffinityTerm"), name, namespace, labels)
            preferred.append(term._replace(weight=sign * read_weight(entry, name)))
    constraints = mappings(spec.get("topologySpreadConstraints"), "spec.topologySpreadConstraints")
    spread = tuple(_spread(each, namespace, labels) for each in constraints)
    found = Relations(required[0], required[1], tuple(preferred), spread)
    return found if any(found) else None


def _term(term: Json, name: str, namespace: str, labels: Mapping[str, str]) -> AffinityTerm:
    listed, chosen = text_list(term.get("namespaces"), f"{name}: namespaces"), term.get("namespaceSelector")
    by_label = None if chosen is None else read_label_selector(chosen, f"{name}: namespaceSelector")
    namespaces = listed if listed or by_label is not None else (namespace,)
    return AffinityTerm(PodSet(_selector(term, name, labels), namespaces, by_label), _key(term, name))


def _spread(constraint: Json, namespace: str, labels: Mapping[str, str]) -> SpreadConstraint:
    name = "topologySpreadConstraints"
    if (max_skew := integer(constraint.get("maxSkew"), f"{name}: maxSkew")) < 1:
        raise Invalid(f"{name}: maxSkew must be 1 or more")

    def word(key: str, allowed: tuple[str, ...]) -> str:
        return one_of(constraint.get(key), f"{name}: {key}", allowed)

    return SpreadConstraint(
        PodSet(_selector(constraint, name, labels), (namespace,)),
        _key(constraint, name),
        max_skew,
        integer(constraint.get("minDomains"), f"{name}: minDomains"),
        required=word("whenUnsatisfiable", ("DoNotSchedule", "ScheduleAnyway")) != "ScheduleAnyway",
        honours_affinity=word("nodeAffinityPolicy", _POLICIES) != "Ignore",
        honours_taints=word("nodeTaintsPolicy", _POLICIES) == "Honor",
    )


def _key(term: Json, name: str) -> str:
    if not (key := text(term.get("topologyKey"), f"{name}: topologyKey")):
        raise Invalid(f"{name}: topologyKey is missing")
    return key


def _selector(term: Json, name: str, labels: Mapping[str, str]) -> Selector:
    """Merges `matchLabelKeys` into the selector. The API server does that on creation, but a manifest is raw."""
    if term.get("labelSelector") is None:
        return _NO_POD
    selector = read_label_selector(term["labelSelector"], f"{name}: labelSelector")
    merged = {requirement.key for requirement in selector}
    for keys, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        wanted = (key for key in text_list(term.get(keys), f"{name}: {keys}") if key in labels and key not in merged)
        selector += tuple(Requirement(key, operator, (labels[key],)) for key in wanted)
    return selector
