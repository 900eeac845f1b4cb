"""The Jobs and pods of a JobSet, as its controller and its webhooks make them."""

from collections import Counter
from collections.abc import Iterator, Mapping
from hashlib import sha1
from typing import NamedTuple

from streams.model import Invalid, Json
from streams.model.ecosystem import jobs
from streams.model.fields import dig, mapping, mappings, one_of, shown, text, texts
from streams.replay.submission.apps import claim_templates
from streams.replay.submission.factory import (
    MOST_PODS,
    Creation,
    Expansion,
    Factory,
    count_in,
    names_of,
    owned_by,
    with_annotations,
    with_claims,
    with_labels,
    with_spec,
    with_uid,
)
from streams.replay.submission.job import SUSPENDED, is_suspended, pods_at_once, read_job, start_job

_DOMAIN = "jobset.sigs.k8s.io/"
_JOB_KEY, _PRIORITY = f"{_DOMAIN}job-key", f"{_DOMAIN}priority"
_BY_NODE_SELECTOR = f"alpha.{_DOMAIN}node-selector"
_FIELDS = (
    *("coordinator", "failurePolicy", "managedBy", "network", "replicatedJobs", "startupPolicy", "successPolicy"),
    *("suspend", "ttlSecondsAfterFinished", "volumeClaimPolicies"),
)
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class _Replicated(NamedTuple):
    """An entry of `replicatedJobs`."""

    name: str
    group: str
    replicas: int
    job: Json  # with no name
    template: Json
    depends_on: dict[str, str]  # the status that each other entry must have reached


def expand_job_set(item: Json, factory: Factory) -> Expansion:
    spec = factory.spec_of(item, "spec", _FIELDS)
    name, namespace = item["metadata"]["name"], item["metadata"]["namespace"]
    policies = mappings(spec.get("volumeClaimPolicies"), "spec.volumeClaimPolicies")
    given = [each for policy in policies for each in mappings(policy.get("templates"), "a policy's templates")]
    volumes = claim_templates(given, "spec.volumeClaimPolicies")
    entries = _read_entries(item, {volume: f"{volume}-{name}" for volume in volumes}, factory)
    order = mapping(spec.get("startupPolicy"), "spec.startupPolicy").get("startupPolicyOrder")
    is_in_order = one_of(order, "spec.startupPolicy.startupPolicyOrder", ("AnyOrder", "InOrder")) == "InOrder"
    if is_suspended(item):
        return Expansion(why_no_pods=SUSPENDED)

    claims = (factory.claim(each, f"{key}-{name}", namespace, {jobs.JOB_SET: name}) for key, each in volumes.items())
    creations, later = [Creation(tuple(claims))], 0
    pods_of: dict[str, tuple[str, ...]] = {}  # the names of the pods of each entry so far
    blocked: set[str] = set()  # the entries that come only after some pods have completed
    for entry, made in _jobs_of(item, entries):
        needs = dict.fromkeys([*pods_of][-1:] if is_in_order else (), "Ready") | entry.depends_on
        if "Complete" in needs.values() or not blocked.isdisjoint(needs):
            blocked.add(entry.name)
        turn = Creation(
            after=tuple(pod for other in needs for pod in pods_of[other]),
            condition="once " + " and ".join(f"{other} is {status.lower()}" for other, status in needs.items()),
            awaits_an_end=entry.name in blocked,
        )
        started = [start_job(job, template, factory) for job, template in made]
        creations += _in_turn(turn, [each for each, _ in started])
        pods_of[entry.name] = tuple(pod for each, _ in started for pod in names_of(each.pods)) or turn.after
        later += sum(number for _, number in started)
    return Expansion(tuple(creations), later_pods=later)


def admitted(pod: Json, beside: Mapping[str, str]) -> Json:
    """What JobSet's webhook makes of a pod that has its priority. `beside` has the labels of its leader's node."""
    labels, annotations = pod["metadata"]["labels"], pod["metadata"]["annotations"]
    if _JOB_KEY not in labels or _BY_NODE_SELECTOR in annotations:
        return pod
    pod = with_labels(pod, {_PRIORITY: (priority := str(pod["spec"]["priority"]))})
    if not (key := annotations.get(jobs.EXCLUSIVE)):
        return pod
    if _follows(pod):
        # A leader's affinity keeps it off the nodes that lack the label.
        return with_spec(pod, {"nodeSelector": (pod["spec"].get("nodeSelector") or {}) | {key: beside.get(key, "")}})
    own = {"key": _JOB_KEY, "operator": "In", "values": [labels[_JOB_KEY]]}
    others = {"key": _JOB_KEY, "operator": "Exists"}, own | {"operator": "NotIn"}
    as_high = {"key": _PRIORITY, "operator": "In", "values": [priority]}
    affinity = dict(pod["spec"].get("affinity") or {})
    for kind, expressions in ("podAffinity", [own]), ("podAntiAffinity", [*others, as_high]):
        term = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": key, "namespaceSelector": {}}
        terms = affinity.get(kind) or {}
        affinity[kind] = terms | {_REQUIRED: [*(terms.get(_REQUIRED) or ()), term]}
    return with_spec(pod, {"affinity": affinity})


def _read_entries(item: Json, claims: dict[str, str], factory: Factory) -> list[_Replicated]:
    found: dict[str, _Replicated] = {}
    pods = job_count = 0
    for index, given in enumerate(mappings(item["spec"].get("replicatedJobs"), "spec.replicatedJobs")):
        entry = _read_entry(given, place := f"spec.replicatedJobs[{index}]", claims, factory)
        if entry.name in found:
            raise Invalid(f"two of spec.replicatedJobs have the name {shown(entry.name)}")
        if unknown := [name for name in entry.depends_on if name not in found]:
            raise Invalid(f"{place}.dependsOn names {shown(unknown[0])}, which is no earlier entry")
        factory.expect(pods := pods + entry.replicas * pods_at_once(entry.job["spec"]), "spec.replicatedJobs")
        if (job_count := job_count + entry.replicas) > MOST_PODS:
            raise Invalid(f"spec.replicatedJobs asks for {job_count:,} Jobs; the limit for a what-if is {MOST_PODS:,}")
        found[entry.name] = entry
    if not found:
        raise Invalid("spec.replicatedJobs is missing")
    return list(found.values())


def _read_entry(given: Json, place: str, claims: dict[str, str], factory: Factory) -> _Replicated:
    factory.check_keys(given, place, ("dependsOn", "groupName", "name", "replicas", "template"))
    if not (name := text(given.get("name"), f"{place}.name")):
        raise Invalid(f"{place}.name is missing")
    job = mapping(given.get("template"), f"{place}.template")
    factory.check_keys(job, f"{place}.template", ("metadata", "spec"))
    spec, template = read_job(job, f"{place}.template.spec", factory, mode="Indexed")
    marks = {key: texts(dig(job, "metadata", key), f"{place}.template: {key}") for key in ("labels", "annotations")}
    pod_spec = spec["template"]["spec"]
    containers = (each for key in ("initContainers", "containers") for each in mappings(pod_spec.get(key), key))
    mounted = [mount.get("name") for each in containers for mount in mappings(each.get("volumeMounts"), "volumeMounts")]
    template = with_claims(template, {volume: claim for volume, claim in claims.items() if volume in mounted})
    depends_on = {
        text(each.get("name"), f"{place}.dependsOn: name"): one_of(
            each.get("status") or "none", f"{place}.dependsOn: status", ("Ready", "Complete")
        )
        for each in mappings(given.get("dependsOn"), f"{place}.dependsOn")
    }
    group, replicas = text(given.get("groupName"), f"{place}.groupName"), count_in(given, "replicas", place, 1)
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": marks, "spec": spec}
    return _Replicated(name, group or "default", replicas, job, template, depends_on)


def _jobs_of(item: Json, entries: list[_Replicated]) -> Iterator[tuple[_Replicated, list[tuple[Json, Json]]]]:
    """Each entry, with its Jobs and their pod templates."""
    metadata, in_group, seen = item["metadata"], Counter[str](), Counter[str]()
    for entry in entries:
        in_group[entry.group] += entry.replicas
    for entry in entries:
        made, exclusive = [], _exclusive(metadata["annotations"]) | _exclusive(entry.job["metadata"]["annotations"])
        for index in range(entry.replicas):
            name, namespace = f"{metadata['name']}-{entry.name}-{index}", metadata["namespace"]
            values = {
                "jobset-name": metadata["name"],
                "jobset-uid": metadata["uid"],
                "replicatedjob-name": entry.name,
                "replicatedjob-replicas": entry.replicas,
                "restart-attempt": 0,
                "global-replicas": in_group.total(),
                "group-name": entry.group,
                "group-replicas": in_group[entry.group],
                "job-index": index,
                "job-global-index": seen.total(),
                "job-group-index": seen[entry.group],
                "job-key": sha1(f"{namespace}/{name}".encode(), usedforsecurity=False).hexdigest(),
            }
            seen[entry.group] += 1
            labels = {_DOMAIN + key: str(value) for key, value in values.items()}
            job = with_annotations(with_labels(entry.job, labels), exclusive)
            template = with_annotations(with_labels(entry.template, labels), exclusive)
            if _BY_NODE_SELECTOR in job["metadata"]["annotations"] and exclusive:
                template = _on_its_own_nodes(template, f"{namespace}_{name}")
            job["metadata"] |= {"name": name, "namespace": namespace, "ownerReferences": owned_by(item)}
            made.append((with_uid(job), template))
        yield entry, made


def _exclusive(annotations: Json) -> Json:
    keys = (jobs.EXCLUSIVE, _BY_NODE_SELECTOR) if jobs.EXCLUSIVE in annotations else ()
    return {key: annotations[key] for key in keys if key in annotations}


def _on_its_own_nodes(template: Json, job: str) -> Json:
    spec, toleration = template["spec"], {"key": f"alpha.{_DOMAIN}no-schedule", "operator": "Exists"}
    selector = (spec.get("nodeSelector") or {}) | {f"alpha.{_DOMAIN}namespaced-job": job}
    tolerations = [*(spec.get("tolerations") or ()), toleration | {"effect": "NoSchedule"}]
    return with_spec(template, {"nodeSelector": selector, "tolerations": tolerations})


def _in_turn(turn: Creation, started: list[Creation]) -> Iterator[Creation]:
    """With an exclusive topology, the webhook refuses a Job's other pods until its first one is bound."""
    first = tuple(pod for job in started for pod in job.pods if not _follows(pod))
    yield turn._replace(objects=tuple(each for job in started for each in job.objects), pods=first)
    for job in started:
        if followers := tuple(filter(_follows, job.pods)):
            yield turn._replace(pods=followers, after=names_of(job.pods[:1]), condition="once its Job's pod 0 is bound")


def _follows(pod: Json) -> bool:
    annotations, index = pod["metadata"]["annotations"], pod["metadata"]["labels"].get(jobs.COMPLETION_INDEX, "0")
    return jobs.EXCLUSIVE in annotations and _BY_NODE_SELECTOR not in annotations and index != "0"
