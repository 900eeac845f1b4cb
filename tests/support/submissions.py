"""Builders of manifests to submit, and the pods that are made of them."""

import orjson

from streams.allocation import Engine
from streams.model import Policy
from streams.replay.submission.manifests import Submission
from streams.replay.submission.run import SubmissionRun
from tests.support.objects import GPU, container


def template(gpus=1, annotations=None, labels=None, **spec):
    metadata = {"labels": labels or {}, "annotations": annotations or {}}
    return {
        "metadata": metadata,
        "spec": {"schedulerName": "topostream", "containers": [container({GPU: gpus})]} | spec,
    }


def manifest(kind, version, name, spec, **metadata):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def job_spec(pods=None, **spec):
    pods = pods or template()
    return {"template": pods | {"spec": {"restartPolicy": "Never"} | pods["spec"]}} | spec


def new_job(name, pods=None, **spec):
    return manifest("Job", "batch/v1", name, job_spec(pods, **spec))


def new_app(kind, name, replicas=1, pods=None, **spec):
    pods = pods or template()
    pods = pods | {"metadata": pods["metadata"] | {"labels": pods["metadata"]["labels"] | {"app": name}}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pods} | spec
    return manifest(kind, "apps/v1", name, spec)


def replicated(name, replicas=1, size=1, pods=None, **fields):
    job = {"spec": job_spec(pods, parallelism=size, completions=size)}
    return {"name": name, "replicas": replicas, "template": job} | fields


def new_job_set(name, *entries, annotations=None, **spec):
    spec = {"replicatedJobs": list(entries)} | spec
    return manifest("JobSet", "jobset.x-k8s.io/v1alpha2", name, spec, annotations=annotations or {})


def claim_template(name="data", storage_class="cloud"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"metadata": {"name": name}, "spec": spec | {"storageClassName": storage_class}}


def made_of(manifests, engine=None):
    """The pods and other objects that the engine has once the manifests are submitted, by name."""
    submission = Submission((("manifests", 1, each) for each in manifests), "default")
    problems = []
    run = SubmissionRun(engine or Engine(Policy()), 0, submission, (), problems.append)
    list(run.run())
    assert problems == []
    state = run.engine.state
    pods = {info.pod.name: orjson.loads(info.pod.source) for info in state.pods.values()}
    return pods, {each.name: orjson.loads(each.source) for each in state.objects.by_uid.values()}
