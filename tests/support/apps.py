"""Builders of workloads for the real controllers. The pods of each have the label `app`, with its name."""

from tests.support.jobs import gang_settings
from tests.support.objects import GPU, changed, device, node, pod, workload_object

HIGH = {"priorityClassName": "high"}
HIGHEST = {"priorityClassName": "highest"}  # No user's class may have a higher value.
THEIRS = {"schedulerName": "default-scheduler"}


def define_priorities(kube):
    kube.kubectl("create", "priorityclass", HIGH["priorityClassName"], "--value=1000")
    kube.kubectl("create", "priorityclass", HIGHEST["priorityClassName"], "--value=1000000000")


def gpu_node(name, gpus, **labels):
    """With its Device, and with the total that a device plugin reports, by which kube-scheduler and the kubelet go."""
    return node(name, labels=labels, room={GPU: gpus}), device(name, "g" * gpus)


def bare_pod(name, asked, annotations=None, grace=1, **spec):
    return pod(name, asked, annotations, labels={"app": name}, terminationGracePeriodSeconds=grace, **spec)


def _template(name, asked, **options):
    item = bare_pod(name, asked, **options)
    return {"metadata": {key: item["metadata"][key] for key in ("labels", "annotations")}, "spec": item["spec"]}


def _selecting(kind, name, template, **spec):
    return workload_object(kind, name, selector={"matchLabels": {"app": name}}, template=template, **spec)


def deployment(name, replicas, asked, **options):
    """In a rollout, an old pod goes only when a new one is Ready."""
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    return _selecting("Deployment", name, _template(name, asked, **options), replicas=replicas, strategy=strategy)


def stateful_set(name, replicas, asked, **options):
    return _selecting("StatefulSet", name, _template(name, asked, **options), replicas=replicas)


def daemon_set(name, asked, **options):
    return _selecting("DaemonSet", name, _template(name, asked, **options))


def job(name, parallelism, completions, asked, **options):
    template = _template(name, asked, restartPolicy="Never", **options)
    return workload_object("Job", name, parallelism=parallelism, completions=completions, template=template)


def gang_job(name, size, asked, **options):
    members = job(name, size, size, asked, annotations=gang_settings(size, name=name), **options)
    return changed(members, "spec.completionMode", "Indexed")


NEW_VERSION = {"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}}  # A patch that starts a rollout


def has_rolled_out(item):
    """As `kubectl rollout status` judges a Deployment."""
    status = item["status"]
    counts = {status.get(key) for key in ("replicas", "updatedReplicas", "availableReplicas")}
    return status.get("observedGeneration") == item["metadata"]["generation"] and counts == {item["spec"]["replicas"]}
