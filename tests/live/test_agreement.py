"""Replay's node rules and defaults, against the real kube-scheduler and API server."""

import json
from random import Random

import topostream
from tests.objects import REQUIRED, changed, container, json_lines, node, pod
from tests.servers.processes import BIN, Process

CASES = 300


def random_spec(rng):
    def asks(name, **more):
        return container(
            {"cpu": rng.choice(["500m", 1, 2]), "example.com/licence": rng.choice([0, 0, 0, 1])}, name, **more
        )

    def port():
        where = rng.choice([{}, {"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.2"}, {"protocol": "UDP"}])
        return {"containerPort": 80} | where | rng.choice([{}, {"hostPort": 80}])

    def term():
        operator, values = rng.choice(
            [("In", ["1", "2"]), ("NotIn", ["1"]), ("Exists", []), ("DoesNotExist", []), ("Gt", ["1"]), ("Lt", ["3"])]
        )
        return {"matchExpressions": [{"key": "size", "operator": operator, "values": values}]}

    toleration = rng.choice(
        [
            {"key": "team", "value": "ml"},
            {"key": "team", "operator": "Exists", "effect": "NoExecute"},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
            {"operator": "Exists"},
        ]
    )
    optional = {
        "initContainers": [asks(f"init-{n}", **rng.choice([{}, {"restartPolicy": "Always"}])) for n in range(2)],
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term() for _ in range(rng.randint(1, 2))]}}},
        "tolerations": [toleration],
        "hostNetwork": True,
    }
    chosen = {key: value for key, value in optional.items() if rng.random() < 0.4}
    return chosen | {"containers": [asks("main", ports=rng.choice([[], [port()]]))]}


def random_case(rng, name):
    """A node, a pod that is on it, and a pod that wants to be."""
    taint = {
        "key": "team",
        "value": rng.choice(["ml", "web"]),
        "effect": rng.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"]),
    }
    host = node(
        name,
        labels=rng.choice([{}, {"size": "1"}, {"size": "2"}, {"size": "big"}]),
        room={
            "cpu": rng.choice([4, 6, 8]),
            "example.com/licence": rng.choice([1, 3]),
            "pods": rng.choice([1, *[9] * 9]),
        },
        **rng.choice([{}, {}, {}, {"taints": [taint]}, {"unschedulable": True}]),
    )
    resident = pod(f"on-{name}", nodeName=name, **random_spec(rng))
    wanting = pod(name, nodeSelector={"kubernetes.io/hostname": name}, **random_spec(rng))
    return host, resident, changed(wanting, "spec.schedulerName", "default-scheduler")


def test_we_agree_on_which_pods_can_be_placed(kube, tmp_path):
    rng = Random(1)
    manifests = [item for number in range(CASES) for item in random_case(rng, f"case-{number}")]
    (tmp_path / "manifests").write_text(json_lines(*manifests))
    ours = []
    topostream.replay(tmp_path / "manifests", strict=True, on_decision=ours.append)
    kube.create(*manifests)
    settings = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    settings["clientConnection"] = {"kubeconfig": str(kube.admin_kubeconfig), "qps": 1000, "burst": 1000}
    (tmp_path / "settings").write_text(json.dumps(settings | {"leaderElection": {"leaderElect": False}}))

    def verdicts():
        pods = (item for name, item in kube.pods().items() if name.startswith("case-"))
        found = {
            item["metadata"]["name"]: "nodeName" in item["spec"] for item in pods if item["status"].get("conditions")
        }
        return len(found) == CASES and found

    scheduler = Process(
        [BIN / "kube-scheduler", "--config", tmp_path / "settings", "--secure-port=0"], tmp_path / "log"
    )
    try:
        theirs = scheduler.until(verdicts, "every pod has a verdict")
    finally:
        scheduler.kill()

    assert {each.pod.removeprefix("default/"): each.type == "reserve" for each in ours} == theirs
    assert CASES / 4 < sum(theirs.values()) < 3 * CASES / 4
