"""The pods that a what-if makes, beside those of the real controllers."""

import json
import re

from connectors.kubernetes.kinds import KIND_NAMED
from streams.model.objects import read_object
from streams.model.pod import read_pod
from tests.support.apps import HIGH
from tests.support.command import topostream
from tests.support.jobs import mounting
from tests.support.objects import GPU, changed, json_lines, node
from tests.support.servers.processes import eventually
from tests.support.stack import environment
from tests.support.submissions import claim_template, made_of, new_app, new_job, template

GANG = {"topostream/gang": "true"}
MANIFESTS = (
    new_job("single"),
    new_job("queue", parallelism=2),
    new_job("few", parallelism=5, completions=2, activeDeadlineSeconds=3600),
    new_job(
        "indexed", template(2, GANG, activeDeadlineSeconds=60), parallelism=2, completions=9, completionMode="Indexed"
    ),
    new_job("long-" + "n" * 55, parallelism=1, completions=1, completionMode="Indexed"),
    new_job("manual", template(labels={"own": "x"}), manualSelector=True, selector={"matchLabels": {"own": "x"}}),
    new_job("suspended", suspend=True),
    new_app("Deployment", "web", 2, template(nodeSelector={"pool": "a"}, **HIGH)),
    new_app("Deployment", "paused", paused=True),
    new_app("StatefulSet", "ordered", 3, volumeClaimTemplates=[claim_template()]),
    new_app(
        *("StatefulSet", "parallel", 2, template(volumes=[*mounting("shared"), {"name": "data", "emptyDir": {}}])),
        podManagementPolicy="Parallel",
        ordinals={"start": 5},
        volumeClaimTemplates=[claim_template()],
    ),
)
CONTROLLERS = ",".join(f"{name}-controller" for name in ("deployment", "replicaset", "statefulset", "job"))
# A UID, or a hash or suffix that the cluster chooses.
CHOSEN = re.compile(r"[0-9a-f-]{36}|(?<![a-z0-9])[bcdfghjklmnpqrstvwxz2456789]{5,10}(?![a-z0-9])")


def as_the_engine_reads(item):
    """Without the tolerations that admission adds."""
    pod = read_pod(KIND_NAMED["Pod"].trim(changed(item, "spec.tolerations", [])))
    lifecycle = pod.lifecycle._replace(
        controller_uid="", controller_name=CHOSEN.sub("*", pod.lifecycle.controller_name)
    )
    names = json.dumps([pod.name, pod.labels, item["metadata"]["ownerReferences"]], sort_keys=True)
    return CHOSEN.sub("*", names), pod.shape, pod.priority, pod.mounts, pod.gang and pod.gang.name, lifecycle


def alike(pods):
    return sorted(map(as_the_engine_reads, pods.values()), key=lambda each: each[0])


def test_the_pods_are_those_of_the_real_controllers(kube, tmp_path):
    (path := tmp_path / "web.json").write_text(json_lines(MANIFESTS[7]))
    kube.create(node("a", labels={"pool": "a"}, room={GPU: 2}))
    asked = topostream("replay", "--kubeconfig", kube.admin_kubeconfig, "--submit", path, "--json", env=environment())
    # Only the cluster has its PriorityClass.
    assert (asked.stderr, [each["node"] for each in json.loads(asked.stdout)["pods"]]) == ("", ["a", "a"])
    assert kube.objects("Deployment") == kube.pods() == {}

    pods, objects = made_of([*MANIFESTS, kube.call("GET", "/apis/scheduling.k8s.io/v1/priorityclasses/high")])
    with kube.running("kube-controller-manager", f"--controllers={CONTROLLERS}"):
        kube.create(*(changed(each, "metadata.namespace", "default") for each in MANIFESTS))

        def are_all_seen():
            apps = (*kube.objects("Deployment").values(), *kube.objects("StatefulSet").values())
            jobs = (each["status"] for each in kube.objects("Job").values())
            return all(each["status"].get("observedGeneration") for each in apps) and all(jobs)

        eventually(lambda: are_all_seen() and len(kube.pods()) >= len(pods), "the controllers' pods")

    assert len(pods) == 14
    assert alike(pods) == alike(kube.pods())
    claims = kube.objects("PersistentVolumeClaim")
    ours = [name for name, each in objects.items() if each["kind"] == "PersistentVolumeClaim"]
    assert sorted(ours) == sorted(claims) == ["data-ordered-0", "data-parallel-5", "data-parallel-6"]
    for name, real in kube.objects("Job").items():
        if name != "suspended":
            theirs, own = read_object(real | {"kind": "Job"}), read_object(objects[name])
            for field in "pods_at_once", "completions_left", "time_limit", "is_a_gang", "retries":
                assert getattr(own, field) == getattr(theirs, field), (name, field)
