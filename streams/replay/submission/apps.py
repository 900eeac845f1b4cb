"""The pods of a new Deployment, ReplicaSet or StatefulSet."""

import orjson

from streams.model import Json
from streams.model.fields import flag, mapping, mappings, object_name, one_of
from streams.model.selectors import read_label_selector, selects
from streams.replay.submission.factory import (
    Creation,
    Expansion,
    Factory,
    count_in,
    digest,
    names_of,
    owned_by,
    with_claims,
    with_labels,
    with_metadata,
    with_spec,
    with_uid,
)

_COMMON = "minReadySeconds", "replicas", "selector", "template"
_OF_A_DEPLOYMENT = "paused", "progressDeadlineSeconds", "revisionHistoryLimit", "strategy"
_OF_A_STATEFUL_SET = (
    *("ordinals", "persistentVolumeClaimRetentionPolicy", "podManagementPolicy", "revisionHistoryLimit"),
    *("serviceName", "updateStrategy", "volumeClaimTemplates"),
)


def expand_deployment(deployment: Json, factory: Factory) -> Expansion:
    replicas, template = _read(deployment, _OF_A_DEPLOYMENT, factory)
    if flag(deployment["spec"].get("paused"), "spec.paused"):
        return Expansion(why_no_pods="It is paused, so it gets no ReplicaSet; set paused: false to see its pods.")
    revision = _revision_of(template)
    metadata = {"name": f"{deployment['metadata']['name']}-{revision}", "ownerReferences": owned_by(deployment)}
    replica_set = with_uid(with_metadata(deployment | {"kind": "ReplicaSet"}, metadata))
    return _replicated(replica_set, replicas, with_labels(template, {"pod-template-hash": revision}), factory)


def expand_replica_set(replica_set: Json, factory: Factory) -> Expansion:
    return _replicated(replica_set, *_read(replica_set, (), factory), factory)


def expand_stateful_set(item: Json, factory: Factory) -> Expansion:
    (replicas, template), spec = _read(item, _OF_A_STATEFUL_SET, factory), item["spec"]
    name, namespace = item["metadata"]["name"], item["metadata"]["namespace"]
    policy = one_of(spec.get("podManagementPolicy"), "spec.podManagementPolicy", ("OrderedReady", "Parallel"))
    first = count_in(mapping(spec.get("ordinals"), "spec.ordinals"), "start", "spec.ordinals", 0)
    volumes = claim_templates(spec.get("volumeClaimTemplates"), "spec.volumeClaimTemplates")
    selected = mapping(mapping(spec.get("selector"), "spec.selector").get("matchLabels"), "spec.selector.matchLabels")
    template = with_labels(template, {"controller-revision-hash": f"{name}-{_revision_of(template)}"})

    creations = [Creation((factory.made(with_spec(item, {"replicas": replicas})),))]
    for ordinal in range(first, first + replicas):
        pod_name = f"{name}-{ordinal}"
        claims = {volume: f"{volume}-{pod_name}" for volume in volumes}
        labels = {"statefulset.kubernetes.io/pod-name": pod_name, "apps.kubernetes.io/pod-index": str(ordinal)}
        after = () if policy == "Parallel" else names_of(creations[-1].pods)
        objects = tuple(factory.claim(volumes[volume], claim, namespace, selected) for volume, claim in claims.items())
        pod = factory.pod(with_claims(template, claims), pod_name, item, labels)
        creations.append(Creation(objects, (pod,), after, "once the pod before it is ready"))
    return Expansion(tuple(creations))


def claim_templates(given: object, place: str) -> dict[str, Json]:
    """By name."""
    return {object_name(mapping(each.get("metadata"), f"{place}: metadata")): each for each in mappings(given, place)}


def _read(item: Json, fields: tuple[str, ...], factory: Factory) -> tuple[int, Json]:
    spec = factory.spec_of(item, "spec", (*_COMMON, *fields))
    replicas, template = count_in(spec, "replicas", "spec", 1), factory.template(spec, "spec")
    factory.expect(replicas, "spec.replicas")
    selector = read_label_selector(spec.get("selector"), "spec.selector")
    if not (selector and selects(selector, template["metadata"]["labels"])):
        factory.notes.append("the API server would refuse it, since spec.selector must select its template's labels")
    if template["spec"].get("activeDeadlineSeconds") is not None:
        factory.notes.append("the API server would refuse it, since its pods may not have activeDeadlineSeconds")
    return replicas, template


def _replicated(replica_set: Json, replicas: int, template: Json, factory: Factory) -> Expansion:
    names = (factory.generated_name(f"{replica_set['metadata']['name']}-", number) for number in range(replicas))
    pods = tuple(factory.pod(template, name, replica_set) for name in names)
    return Expansion((Creation((factory.made(with_spec(replica_set, {"replicas": replicas})),), pods),))


def _revision_of(template: Json) -> str:
    """The controllers hash a Go structure, so theirs differs. Only its being new matters to a scheduler."""
    return digest(orjson.dumps(template, option=orjson.OPT_SORT_KEYS), 10)
