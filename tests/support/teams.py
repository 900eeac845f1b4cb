"""Builders of quotas, and of the pods of teams. A team's pods are in the namespace that has its name."""

import json

from streams.allocation import team_statuses
from streams.model.quota_resources import GPUS, ONE_GPU
from tests.support.objects import GPU, node, owned, pod

QUOTA = "quota.scheduling.koordinator.sh/"
GANG = "gang.scheduling.koordinator.sh/"
NON_PREEMPTIBLE = {QUOTA + "preemptible": "false"}


def amounts(given):
    """A number stands for so many GPUs."""
    listed = {} if given is None else given if isinstance(given, dict) else {GPU: given}
    return {name: str(amount) for name, amount in listed.items()}


def quota(name, least=None, most=None, *, parent=None, lends=True, weight=None, namespaces=None, **metadata):
    labels = ({QUOTA + "parent": parent} if parent else {}) | (
        {} if lends else {QUOTA + "allow-lent-resource": "false"}
    )
    annotations = {} if weight is None else {QUOTA + "shared-weight": json.dumps(amounts(weight))}
    annotations |= {} if namespaces is None else {QUOTA + "namespaces": json.dumps(namespaces)}
    metadata = {"name": name, "namespace": name, "uid": f"quota-{name}"} | metadata
    metadata |= {
        "labels": labels | metadata.get("labels", {}),
        "annotations": annotations | metadata.get("annotations", {}),
    }
    spec = {"min": amounts(least), "max": amounts(most)}
    return {"apiVersion": "scheduling.sigs.k8s.io/v1alpha1", "kind": "ElasticQuota", "metadata": metadata, "spec": spec}


def queue(api_version, name, **spec):
    metadata = {"name": name, "uid": f"queue-{name}"}
    return {"apiVersion": api_version, "kind": "Queue", "metadata": metadata, "spec": spec}


def gpu_nodes(count, gpus=8, prefix="n", **options):
    """Nodes with only a device plugin."""
    return [node(f"{prefix}{index}", room={GPU: gpus}, **options) for index in range(count)]


def job(team, name, asked=1, annotations=None, *, kind=None, **options):
    """With `kind` it has a controller, so that it comes back after an eviction."""
    item = pod(name, amounts(asked), annotations, namespace=team, uid=f"uid-{team}-{name}", **options)
    return owned(item, name, kind) if kind else item


def jobs(team, count, asked=1, prefix="j", **options):
    return [job(team, f"{prefix}{index:02}", asked, **options) for index in range(count)]


def gang_of(team, name, members, asked=8, minimum=None, **options):
    annotations = {GANG + "name": name, GANG + "min-available": str(minimum or members)}
    return jobs(team, members, asked, f"{name}-", annotations=annotations, **options)


def gpus_used(cluster):
    return {each.name: each.used[GPUS] / ONE_GPU for each in team_statuses(cluster.engine.state) if GPUS in each.used}


def reclaimed(lines):
    return [line.split()[0] for line in lines if " is reclaimed " in line]


def started(lines):
    return [line.split()[0] for line in lines if " -> " in line]
