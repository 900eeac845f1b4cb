"""Clusters that lack a kind or do not let us read it, and the commands that read a cluster by its kubeconfig."""

import json
from contextlib import contextmanager

import pytest

from tests.support import operators as ops
from tests.support.browser import ask
from tests.support.cluster_state import bound
from tests.support.objects import GPU, pod, running, server
from tests.support.promises import node_of
from tests.support.servers.control_plane import definition_of
from tests.support.servers.processes import eventually, free_ports
from tests.support.users import RBAC, released_rules, user_with, warnings_in

NODES_AND_PODS = {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list"]}


def without(rules, *resources):
    kept = (rule | {"resources": [each for each in rule["resources"] if each not in resources]} for rule in rules)
    return [rule for rule in kept if rule["resources"]]


@contextmanager
def undefined(kube, *definitions):
    kube.kubectl("delete", "crd", *definitions)
    try:
        yield
    finally:
        kube.define_kinds()


@contextmanager
def reservations_defined(kube):
    definition = definition_of("Reservation", version := "scheduling.koordinator.sh/v1alpha1")
    kube.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    try:
        eventually(lambda: "reservations" in json.dumps(kube.call("GET", f"/apis/{version}")), "the CRD")
        yield
    finally:
        kube.kubectl("delete", "crd", definition["metadata"]["name"])


def answer(stack, *arguments, status=0):
    result = stack.command(*arguments, "--json")
    assert (result.returncode, result.stderr) == (status, "")
    return json.loads(result.stdout)


def test_the_released_roles_still_work_and_a_right_given_later_is_used(kube, stack, scheduler):
    rules, job = released_rules(), ops.volcano_job("job", 2)
    kube.create(*ops.gpu_nodes("ab"), *job, pod("x", {"cpu": 1}))
    worker = scheduler(through=(user := user_with(kube, rules)))

    eventually(lambda: node_of(kube.pods()["x"]), "an ordinary pod to be bound")
    # The server has no PodGroups of Kubernetes' own, so those are not worth a warning.
    forbidden = [line.split()[6].rstrip(",") for line in warnings_in(worker.log) if "list and watch" in line]
    groups = [f"podgroups.scheduling.{group}" for group in ("x-k8s.io", "volcano.sh", "run.ai")]
    quotas = [f"elasticquotas.scheduling.{group}" for group in ("sigs.k8s.io", "x-k8s.io")]
    quotas += [f"queues.scheduling.{group}" for group in ("volcano.sh", "run.ai")]
    dra = [f"{each}.resource.k8s.io" for each in ("deviceclasses", "resourceslices", "resourceclaims")]
    assert forbidden == ["csinodes.storage.k8s.io", *groups, *quotas, *dra]
    assert [name for name, item in kube.pods().items() if node_of(item)] == ["x"]

    rules.append({"apiGroups": ["scheduling.volcano.sh"], "resources": ["podgroups"], "verbs": ["list", "watch"]})
    kube.call("PATCH", f"{RBAC}/clusterroles/{user.stem}", {"rules": rules})
    eventually(lambda: all(map(node_of, kube.pods().values())), "the gang to be bound")
    worker.says("we may now read podgroups.scheduling.volcano.sh")


def test_nodes_and_pods_are_enough_to_schedule(kube, stack, scheduler):
    reads = NODES_AND_PODS | {"verbs": ["list", "watch"]}
    writes = [rule for rule in released_rules() if "watch" not in rule["verbs"]]
    kube.create(*ops.gpu_nodes("a"), pod("x", {GPU: 1}))
    worker = scheduler(through=user_with(kube, [reads, *writes]))
    eventually(lambda: node_of(kube.pods()["x"]), "the pod to be bound")
    worker.says("we may not list and watch poddisruptionbudgets.policy, so preemption ignores")


@pytest.mark.parametrize("resource", ["nodes", "pods", "reservations"])
def test_what_could_grant_a_device_twice_must_be_readable(kube, stack, resource):
    with reservations_defined(kube):
        refused = stack.command("run", "--kubeconfig", user_with(kube, without(released_rules(), resource)))
    assert refused.returncode == 2
    assert f"may not list {resource}" in refused.stderr


def test_a_right_lost_while_running_deletes_nothing(kube, stack, scheduler):
    kube.create(*server("a", "gg"), pod("x", {GPU: 1}))
    worker = scheduler(through=(user := user_with(kube, released_rules())))
    assert bound(kube, "x") == "a gpu 0"
    kube.call("PATCH", f"{RBAC}/clusterroles/{user.stem}", {"rules": without(released_rules(), "devices")})
    kube.stop_api_server()  # A watch that has begun is not checked again.
    kube.start_api_server()
    worker.says("watching devices: devices.scheduling.koordinator.sh is forbidden")
    # If the restart has cost the Leases, the roles start again, and wait until they may list the Devices.
    kube.call("PATCH", f"{RBAC}/clusterroles/{user.stem}", {"rules": released_rules()})
    kube.create(pod("y", {GPU: 1}))
    assert bound(kube, "y") == "a gpu 1"
    assert {each["type"] for each in stack.values("devices")} & {"ADDED", "DELETED"} == {"ADDED"}


def test_each_command_reads_a_cluster_by_its_kubeconfig(kube, stack, kubeconfig):
    replicas = [running(f"web-{node}", node, gpus=[0]) for node in "ab"]
    replicas = [ops.with_owner(each, "apps/v1", "ReplicaSet", "web") for each in replicas]
    kube.create(*server("a", "gg"), *server("b", "gg"), *replicas, pod("big", {GPU: 2}, schedulerName="other"))
    before, cluster = kube.pods(), ("--kubeconfig", kubeconfig)
    (policy := stack.folder / "policy.yaml").write_text(
        "descheduler: {minRuntime: 0s, skipCheckExpectedReplicas: true, maxUnavailablePerWorkload: 4}"
    )

    assert answer(stack, "replay", *cluster)["waiting"] == 1
    assert answer(stack, "explain", "default/big", *cluster)["status"] == "waiting"
    assert "bound by other" in answer(stack, "explain", "web-a", *cluster)["placement"]["why"]
    assert answer(stack, "audit", *cluster)["faults"] == 0
    assert "default" in json.dumps(answer(stack, "compare", *cluster))
    (plan,) = answer(stack, "deschedule", *cluster, "--policy", policy)["plans"]
    assert (len(plan["moves"]), plan["starts"]["pod"]) == (1, "default/big")
    page = stack.spawn("serve", *cluster, "--listen", address := f"127.0.0.1:{free_ports(1)[0]}")
    page.says("The page is at")
    assert ask(f"http://{address}/", "summary")["source"] == f"<snapshot of {kubeconfig}>"
    assert kube.pods() == before


def test_a_preview_needs_only_to_list_nodes_and_pods(kube, stack):
    kube.create(*ops.gpu_nodes("a"), pod("x", {GPU: 1}))
    with undefined(kube, "devices.scheduling.koordinator.sh"):
        result = stack.command("replay", "--kubeconfig", user_with(kube, [NODES_AND_PODS]), "--json")
    assert (result.returncode, json.loads(result.stdout)["placed"]) == (0, 1)
    assert "we may not list persistentvolumeclaims, so pods with volume claims wait" in warnings_in(result.stderr)
    assert "devices.scheduling" not in result.stderr

    refused = stack.command("replay", "--kubeconfig", user_with(kube, without([NODES_AND_PODS], "pods")))
    assert refused.returncode == 2
    assert 'cannot list resource "pods"' in refused.stderr


def test_a_preview_of_a_cluster_that_is_down_fails_at_once(stack, kubeconfig):
    content = json.loads(kubeconfig.read_text())
    content["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_ports(1)[0]}"
    (path := stack.folder / "down.json").write_text(json.dumps(content))
    result = stack.command("audit", "--kubeconfig", path)
    assert result.returncode == 2
    assert result.stderr.count("unreachable") == 1
