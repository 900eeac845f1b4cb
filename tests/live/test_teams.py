"""Teams beside the real controllers, under the shipped roles."""

import json

import pytest
import yaml

from tests.support.apps import bare_pod, gang_job, gpu_node, job
from tests.support.cluster_state import catch_up, condition, is_waiting, pods_of, refused, runs
from tests.support.live_teams import events_about, in_team, path_of, team, use_of, uses
from tests.support.objects import GPU, PERCENT, changed
from tests.support.promises import name_of
from tests.support.servers.control_plane import PATHS, Refused
from tests.support.servers.processes import ROOT, eventually
from tests.support.teams import QUOTA, amounts, queue
from tests.support.users import user_with, warnings_in

RED = {"pool": "red"}


def of_scheduler_plugins(item):
    return item | {"apiVersion": "scheduling.x-k8s.io/v1alpha1"}


def reason_of(item):
    return condition(item, "PodScheduled").get("reason")


def test_a_gang_takes_its_guarantee_back_and_the_borrower_then_resumes(kube, kubelet, controllers, stack, scheduler):
    kube.create(*gpu_node("a", 2), *gpu_node("b", 2))
    research, training = kube.create(team("research", 2, 4), team("training", 2, 2))
    # With no failure to spare, the Job survives only if its victim is marked as disrupted.
    sweep = changed(job("sweep", 2, 2, {GPU: 2}), "spec.backoffLimit", 0)
    ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
    kube.create(in_team("research", changed(sweep, "spec.podFailurePolicy", {"rules": [ignored]})))
    worker = scheduler()
    runs(kube, "sweep", 2)

    kube.create(in_team("training", gang_job("train", 2, {GPU: 1})))

    members = runs(kube, "train", 2)
    (victim,) = kubelet.evicted()  # With each further one, the Job would wait twice as long to replace them.
    mark = condition(victim, "DisruptionTarget")
    assert (mark["reason"], "taking back its guarantee" in mark["message"]) == ("PreemptionByScheduler", True)
    eventually(lambda: f"Preempted: {mark['message']}" in events_about(kube, victim), "the victim's Event")
    uses(kube, research, 2)
    uses(kube, training, 2)
    figures = worker.metrics()
    assert figures['team_reclaimed_pods_total{pool="default",team="research"}'] == 1
    assert figures['team_used{pool="default",resource="gpu",team="training"}'] == 2

    kube.create(in_team("training", bare_pod("extra", {GPU: 1})))
    assert "training" in refused(kube, "extra")
    assert reason_of(kube.pods()["extra"]) == "OverQuota"
    eventually(lambda: set(map(reason_of, pods_of(kube, "sweep", is_waiting))) == {"Unschedulable"}, "the replacement")
    kube.delete("Pod", "extra")

    for member in members:
        kubelet.succeed(member)
    runs(kube, "sweep", 2)
    uses(kube, research, 4)
    uses(kube, training, 0)
    assert len(kubelet.evicted()) == 1
    assert warnings_in(worker.log) == []
    stack.assert_journal_replays()


def test_past_use_outlasts_a_handover(kube, kubelet, stack, scheduler):
    """Without its past, `first` would go first again, since it has the older pod and the earlier name."""
    first, second = team("first", 0, 1), team("second", 0, 1)
    kube.create(*gpu_node("a", 1), first, second, in_team("first", bare_pod("before", {GPU: 1})))
    worker = scheduler()
    uses(kube, first, 1)
    kube.create(bare_pod("plug", {GPU: 1}))
    refused(kube, "plug")
    kube.delete("Pod", "before")
    runs(kube, "plug")
    for name, owner in ("older", "first"), ("younger", "second"):
        kube.create(in_team(owner, bare_pod(name, {GPU: 1})))
        refused(kube, name)

    assert worker.terminate() == 0
    kube.delete("Pod", "plug")
    scheduler()

    runs(kube, "younger")
    uses(kube, second, 1)
    uses(kube, first, 0)
    assert not pods_of(kube, "older")
    stack.assert_journal_replays()


@pytest.mark.only_on("kafka")
def test_each_quota_is_reported_once_by_workers_that_share_the_pools(kube, kubelet, stack, kubeconfig, write):
    policy = write("poolLabel: pool\nteams: {quotas: [{name: odd, min: {gpu: 2}, max: {gpu: 1}}]}\n", "policy.yaml")
    kube.create(*gpu_node("a", 2), *gpu_node("b", 2, **RED))
    plain, red, nowhere, orphan, unreadable = kube.create(
        team("plain", {PERCENT: 100}, {PERCENT: 200, "cpu": 8}),
        of_scheduler_plugins(team("red", 1, labels=RED)),
        team("nowhere", 1, labels={"pool": "green"}),
        team("orphan", 1, parent="missing", labels=RED),
        queue("scheduling.volcano.sh/v1beta1", "unreadable", capability={GPU: "many"}),
    )
    kube.create(
        in_team("plain", bare_pod("x", {PERCENT: 50, "cpu": "500m"})), bare_pod("y", {GPU: 2}, nodeSelector=RED)
    )
    kube.create(in_team("unreadable", bare_pod("z", {GPU: 1})))

    def start(*roles):
        arguments = "--kubeconfig", kubeconfig, "--policy", policy, "--partitions=2"
        return stack.spawn("run", *arguments, *(f"--role={role}" for role in roles))

    def named_as_wrong():
        return sorted(
            line.partition(":")[0]
            for each in stack.workers
            for line in warnings_in(each.log)
            if "uota" in line or "Queue" in line
        )

    binder, deciders = start("connectors", "topology", "binder"), [start("allocation"), start("allocation")]
    uses(kube, plain, {PERCENT: 50, "cpu": "500m"})
    uses(kube, red, 2)
    uses(kube, nowhere, 0)
    assert "unreadable" in refused(kube, "z")
    eventually(lambda: events_about(kube, orphan) and events_about(kube, unreadable), "the Events")
    eventually(lambda: sum(each.metrics().get("wrong_quotas", 0) for each in deciders) == 3, "the count")

    assert (binder.terminate(), deciders[0].terminate()) == (0, 0)
    kube.delete("Pod", "y")
    kube.call("PATCH", path_of(orphan), {"spec": {"max": amounts("1e1001")}})
    binder = start("connectors", "topology", "binder")
    uses(kube, red, 0)
    eventually(lambda: len(events_about(kube, orphan)) > 1, "an Event about the new fault")

    assert events_about(kube, orphan)[0].startswith("InvalidQuota: its parent missing is no quota of its pool")
    assert (len(events_about(kube, orphan)), len(events_about(kube, unreadable))) == (2, 1)
    assert named_as_wrong() == [*["ElasticQuota default/orphan"] * 2, "Queue unreadable", "The policy's quota odd"]
    assert (warnings_in(binder.log), stack.values("dead-letters")) == ([], [])


def test_another_writer_of_the_status_is_not_fought_and_changes_nothing_for_the_engine(kube, stack, scheduler):
    theirs, ours = kube.create(team("theirs", 1), team("ours", 1))
    kube.create(*gpu_node("a", 2))
    worker = scheduler()

    def as_koordinator(number):
        annotations = {QUOTA + name: json.dumps(amounts(number)) for name in ("runtime", "request")}
        patch = {"metadata": {"annotations": annotations}, "status": {"used": amounts(number)}}
        kube.call("PATCH", path_of(theirs), patch)

    uses(kube, theirs, 0)
    as_koordinator(7)
    uses(kube, theirs, 0)
    for number in range(8, 58):
        as_koordinator(number)
    worker.says("another program writes status.used of ElasticQuota default/theirs")
    kube.create(in_team("theirs", bare_pod("x", {GPU: 1})), in_team("ours", bare_pod("y", {GPU: 1})))
    uses(kube, ours, 1)

    assert (use_of(kube, theirs), len(warnings_in(worker.log))) == (amounts(57), 1)
    for topic in "cluster", "journal":
        assert [
            each["type"] for each in stack.values(topic) if each.get("object", {}).get("kind") == "ElasticQuota"
        ] == ["ADDED"] * 2


def test_without_the_optional_role_quotas_apply_and_there_is_one_warning(kube, scheduler):
    roles = yaml.safe_load_all((ROOT / "config/manifests/rbac.yaml").read_text())
    rules = [rule for role in roles if name_of(role) != "topostream-quota-status" for rule in role.get("rules", ())]
    small, _ = kube.create(team("small", 0, 1), team("other", 1))
    kube.create(*gpu_node("a", 2), in_team("small", bare_pod("x", {GPU: 2})))
    worker = scheduler(through=user_with(kube, rules))

    assert "small" in refused(kube, "x")
    worker.says("we may not patch elasticquotas.scheduling.sigs.k8s.io")
    catch_up(kube)
    assert (use_of(kube, small), len(warnings_in(worker.log))) == (None, 1)


def test_the_shipped_crd_takes_quantities_and_shows_them(kube):
    good = {GPU: 8, "cpu": "500m", "memory": "1.5Gi", "a.example/b": "1e3", "a.example/c": ".5"}
    kube.create(changed(team("good"), "spec.min", good))
    assert kube.call("GET", f"{PATHS['ElasticQuota']}/good")["spec"]["min"] == good
    assert '"cpu":"500m"' in kube.kubectl("get", "elasticquotas.scheduling.sigs.k8s.io", "--namespace=default")
    for bad in "many", "8 ", "1GB", "-1", -1:
        with pytest.raises(Refused, match=r"spec\.max"):
            kube.create(changed(team("bad"), "spec.max", {GPU: bad}))
