"""Binds of pods with resource claims that fail or are cut short. Each claim is named like its pod."""

import json
import re
from contextlib import closing

from tests.support.admission import binding_denied
from tests.support.claim_promises import allocation_in
from tests.support.cluster_state import bound, catch_up
from tests.support.dra import CLASSES, FINALIZER, dra_server, gpus, nics, resource_claim
from tests.support.live_claims import (
    allocate_as_rival,
    bound_with,
    claims_in,
    faults_in,
    until_claims_are_right,
    until_told,
    user_of,
)
from tests.support.promises import node_of
from tests.support.servers.processes import eventually
from tests.support.stack import Stack
from tests.support.users import released_rules, user_with, warnings_in


def claiming(name, **options):
    return resource_claim(name, gpus()), user_of(name, name, **options)


def stop_before(proxy, **writes):
    """Holds one kind of write for each of these names. Gives a function that waits until each has been sent."""

    def holds(method, path, body):
        if method == "GET" or not (match := re.search(r"/(pods|resourceclaims)/([^/]+)(/.*)?", path)):
            return False
        kind, name, action = match.groups()
        if kind == "pods":
            write = "binding" if action == "/binding" else None
        elif action:
            write = "allocation" if json.loads(body)["status"].get("allocation") else "deallocation"
        else:
            write = "finalizer" if json.loads(body)["metadata"].get("finalizers") else "last"
        return name in writes and writes[name] == write

    def all_are_held():
        return writes.keys() <= {part for path in proxy.held.copy() for part in path.split("/")}

    proxy.holds = holds
    return lambda: eventually(all_are_held, lambda: f"more writes than {proxy.held}")


def progress(claim):
    return FINALIZER in claim["metadata"].get("finalizers", ()), bool(allocation_in(claim))


def test_the_next_binder_finishes_or_clears_what_a_killed_one_began(kube, controllers, proxy, stack, scheduler):
    gaps = {"new": "finalizer", "protected": "allocation", "allocated": "binding", "second": "finalizer"}
    gaps |= {"deleted1": "allocation", "deleted2": "binding", "denied": "last"}
    until_stopped = stop_before(proxy, **gaps)
    kube.create(*CLASSES, *dra_server("a", "g" * 10))
    kube.create(*(resource_claim(name, gpus()) for name in (*gaps, "first", "denied2")))
    with binding_denied(kube, "denied"):
        kube.create(*(user_of(name, name) for name in gaps.keys() - {"second", "denied"}))
        kube.create(user_of("two", "first", "second"), user_of("denied", "denied2", "denied"))
        worker = scheduler(through=proxy.kubeconfig)
        until_stopped()
        worker.kill()
        # One claim of the denied pod is now undone but for its finalizer, and the other is not undone at all.
        left = {name: progress(claim) for name, claim in claims_in(kube).items()}
        assert [name for name in left if left[name] == (True, False)] == ["deleted1", "denied", "protected"]
        assert [name for name in left if left[name] == (True, True)] == ["allocated", "deleted2", "denied2", "first"]
        kube.delete("Pod", "deleted1")
        kube.delete("Pod", "deleted2")

        worker = scheduler()
        placed = [bound_with(kube, name) for name in ("new", "protected", "allocated", "two")]
        assert [len(each.split()) for each in placed] == [2, 2, 2, 3]
        stack.decides("denied leaves a: bind-failed")
        until_claims_are_right(kube)
        assert not node_of(kube.pods()["denied"])
    bound(kube, "denied")
    until_claims_are_right(kube)
    assert [line.split()[0] for line in stack.transcript() if "bind-failed" in line and line[:6] != "denied"] == []
    assert worker.terminate() == 0
    stack.assert_journal_replays()


def test_without_the_decisions_a_bind_is_finished_or_cleared(kube, proxy, stack, scheduler, kubeconfig):
    until_stopped = stop_before(proxy, goes="binding", stays="binding", protected="allocation")
    kube.create(*CLASSES, *dra_server("a", "gg"), *dra_server("b", "gg"))
    for name, on in (("goes", "a"), ("stays", "b"), ("protected", "b")):
        kube.create(*claiming(name, nodeSelector={"kubernetes.io/hostname": on}))
    worker = scheduler(through=proxy.kubeconfig)
    until_stopped()
    worker.kill()
    before = allocation_in(claims_in(kube)["goes"])
    kube.kubectl("cordon", "b")
    assert len(faults_in(kube)) == 3

    (folder := stack.folder / "afresh").mkdir()
    with closing(Stack(stack.kafka, f"{stack.prefix}-afresh", folder)) as afresh:
        afresh.run(kubeconfig)
        assert bound(kube, "goes") == "a"
        until_claims_are_right(kube)
    assert {name: allocation_in(claim) for name, claim in claims_in(kube).items()} == {
        "goes": before,
        "stays": None,
        "protected": None,
    }


def test_a_rival_a_remade_claim_and_a_denied_binding_leave_nothing(kube, proxy, stack, scheduler):
    kube.create(*CLASSES, *dra_server("a", "gggn"), rivals := resource_claim("rivals", gpus()))
    (rival,) = kube.create(user_of("rival", "rivals", schedulerName="other"))
    until_stopped = stop_before(proxy, ours="allocation")
    worker = scheduler(through=proxy.kubeconfig)
    kube.create(*claiming("ours"))
    until_stopped()
    allocate_as_rival(kube, rivals, "a", "gpu-0", consumer=rival)  # between our check and our write
    until_stopped = stop_before(proxy, remade="finalizer")
    assert bound_with(kube, "ours") == "a gpu-1"
    until_told(kube, "ours", "Binding to a failed: the device gpu.nvidia.com/a/gpu-0 is taken")

    kube.create(*claiming("remade"))
    until_stopped()
    kube.delete("ResourceClaim", "remade")
    kube.create(resource_claim("remade", nics()))
    stop_before(proxy)
    assert bound_with(kube, "remade") == "a nic-0"
    until_told(kube, "remade", "the resource claim remade was deleted and made again")

    with binding_denied(kube, "denied"):
        kube.create(resource_claim("denied", gpus()), user_of("denied", "denied", "remade"))
        stack.decides("denied leaves a: bind-failed")
        eventually(lambda: progress(claims_in(kube)["denied"]) == (False, False), "its own claim to be free")
        kube.delete("Pod", "denied")  # No controller runs, so only the binder can have undone its claims.
    only_the_rivals = ["the claim rivals stays allocated for a pod that is gone or waits"]
    eventually(lambda: faults_in(kube) == only_the_rivals, lambda: f"an end to {faults_in(kube)}")
    failures = worker.metrics()
    assert [failures[f'bind_failures_total{{cause="{each}"}}'] for each in ("fence", "claim")] == [1, 1]


def test_without_the_rights_to_write_claims_only_their_pods_wait(kube, stack, scheduler):
    reads = {"apiGroups": ["resource.k8s.io"], "resources": ["*"], "verbs": ["list", "watch"]}
    kube.create(*CLASSES, *dra_server("a", "g"), *claiming("x"))
    worker = scheduler(through=user_with(kube, [*released_rules(), reads]))
    until_told(kube, "x", 'cannot patch resource "resourceclaims"')
    catch_up(kube)
    worker.says("so pods whose extended resources a DeviceClass serves may fail to bind")
    assert any(
        line.startswith("we may not get resourceclaims.resource.k8s.io, patch") for line in warnings_in(worker.log)
    )
    assert progress(claims_in(kube)["x"]) == (False, False)
