"""Where and when would this run?"""

import json

import pytest
import yaml
from typer.testing import CliRunner

import topostream
from streams.allocation import Engine
from streams.model import Policy
from streams.topology.join import joined
from streams.topology.row import NodeRow
from tests.support import dra
from tests.support.command import EXAMPLES
from tests.support.jobs import POD_GROUP, ZONE, claim, pod_group, storage_class, volume
from tests.support.logs import added, at, deleted, life, log_of, stamp
from tests.support.objects import GPU, changed, json_lines, node, owned, pod, running, server
from tests.support.servers.processes import ROOT
from tests.support.submissions import (
    claim_template,
    made_of,
    manifest,
    new_app,
    new_job,
    new_job_set,
    replicated,
    template,
)
from tests.support.teams import gpu_nodes, jobs, quota
from tests.support.timed import HOUR, timed
from topostream.cli import application

GANG = {"topostream/gang": "true"}
JOB_SET = "jobset.sigs.k8s.io/"
EXCLUSIVE = f"alpha.{JOB_SET}exclusive-topology"
HIGH = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100}
URGENT = {"priorityClassName": "high"}
EXAMPLE = EXAMPLES / "fabric.yaml", EXAMPLES / "busy.yaml", "--submit", EXAMPLES / "submit.yaml"


@pytest.fixture
def ask(tmp_path):
    """The cluster is a log's text, or objects that are there from second 0."""

    def ask(cluster, *manifests, **options):
        (log := tmp_path / "log").write_text(cluster if isinstance(cluster, str) else log_of(added(0, *cluster)))
        (path := tmp_path / "new.yaml").write_text(yaml.safe_dump_all(manifests))
        return topostream.what_if(path, log, strict=True, **options)

    return ask


def places(answer):
    return [each.node or each.status for each in answer.pods]


def command(*arguments, **options):
    return CliRunner().invoke(application(), list(map(str, arguments)), env={"TOPOSTREAM_KAFKA": None}, **options)


def test_a_job_gets_devices_and_its_further_completions_are_counted(ask):
    answer = ask([*server("a", "gg gg")], new_job("x", template(2), parallelism=2, completions=5))

    assert [[gpu["minor"] for gpu in each.devices["gpu"]] for each in answer.pods] == [[0, 1], [2, 3]]
    (job,) = answer.workloads
    assert (job.status, job.placed, job.later_pods, job.start, answer.notes) == ("starts", 2, 3, stamp(0), ())


def test_the_pods_that_wait_go_first_even_if_they_are_as_new(ask):
    cluster = [*gpu_nodes(1, 1), timed("first", limit=HOUR), timed("zzz", limit=HOUR)]

    (last,) = ask(cluster, new_job("aaa")).pods
    (first,) = ask(cluster, HIGH, new_job("aaa", template(preemptionPolicy="Never", **URGENT))).pods

    assert (last.estimate.place, last.estimate.queue_length, last.start) == (2, 2, stamp(2 * HOUR))
    assert (first.estimate.place, first.start) == (1, stamp(HOUR))


def test_workloads_go_in_the_order_of_the_file_and_pods_in_that_of_their_indexes(ask):
    indexed = new_job("z", parallelism=12, completions=12, completionMode="Indexed")

    assert places(ask(gpu_nodes(1, 3), indexed, new_job("a"))) == ["n0"] * 3 + ["waiting"] * 10


def test_a_gang_waits_whole_until_the_last_limit_and_gets_remedies(ask):
    cluster = [*gpu_nodes(3, 2), timed("short", 2, HOUR), timed("long", 2, 2 * HOUR)]

    answer = ask(cluster, new_job("x", template(2, GANG), parallelism=3, activeDeadlineSeconds=HOUR))

    assert (places(answer), answer.workloads[0].start) == (["waiting"] * 3, stamp(2 * HOUR))
    assert answer.explanations[0].remedies[0].pods == ("default/long", "default/short")
    assert "may be over before it starts" in answer.notes[0]


def test_a_start_behind_services_is_unknown(ask):
    answer = ask([*gpu_nodes(1, 1), owned(pod("web", {GPU: 1}), "web")], new_job("x"))

    assert (answer.pods[0].estimate.unknown, answer.workloads[0].start) == ("services", None)


def test_a_job_that_no_node_could_hold_is_told_so(ask):
    assert "would not start even if" in ask(gpu_nodes(2, 1), new_job("x", template(2))).workloads[0].message


def test_it_preempts_and_starts_after_each_grace_period(ask):
    victims = (owned(pod(name, {GPU: 1}, terminationGracePeriodSeconds=20), name) for name in "pq")

    answer = ask([*gpu_nodes(1, 2), HIGH, *victims], new_app("StatefulSet", "db", 2, template(**URGENT)))

    assert [each.start for each in answer.pods] == [stamp(20), stamp(40)]
    assert sorted(each.pod for each in answer.evictions) == ["default/p", "default/q"]
    assert [(each.for_pod, each.node) for each in answer.evictions] == [("default/db-0", "n0"), ("default/db-1", "n0")]


def test_an_eviction_that_is_under_way_goes_on_and_is_not_its_doing(ask):
    old = added(0, *gpu_nodes(1, 2), HIGH, pod("p", {GPU: 1}), pod("q", {GPU: 1}))
    log = log_of(old, added(10, pod("earlier", {GPU: 1}, **URGENT)))

    answer = ask(log, new_job("x", template(**URGENT)), at=at(20))

    assert (len(answer.evictions), answer.pods[0].start) == (1, stamp(50))


def test_it_takes_the_devices_of_a_recorded_claim(ask):
    cluster = [*dra.dra_server("a", "g"), dra.gpu_class(), HIGH, *dra.holding("old", "a", "gpu-0", of="old")]
    claims = [{"name": "gpu", "resourceClaimTemplateName": "t"}]

    answer = ask(cluster, new_job("x", template(0, resourceClaims=claims, **URGENT)), recorded=True)

    assert (places(answer), [each.pod for each in answer.evictions]) == (["a"], ["default/old"])


def test_it_reclaims_for_the_team_of_its_namespace(ask):
    cluster = [*gpu_nodes(1, 2), quota("lender", 1), quota("borrower", 1), *jobs("borrower", 2)]

    answer = ask(cluster, new_job("x"), namespace="lender", at=at(HOUR))

    assert ([each.reason for each in answer.evictions], answer.pods[0].start) == (["reclaim"], stamp(HOUR + 30))
    assert places(ask(cluster, new_job("x"), namespace="borrower", at=at(HOUR))) == ["waiting"]


def test_a_pod_that_would_borrow_is_told_and_a_quota_beside_it_replaces_the_old(ask):
    cluster, job = [*gpu_nodes(1, 4), quota("t", 1, 1), quota("u", 3)], new_job("x", template(2))

    assert places(ask(cluster, job, namespace="t")) == ["waiting"]
    assert "may be reclaimed" in ask(cluster, quota("t", 1, 2), job, namespace="t").notes[0]


def test_a_short_job_is_backfilled_and_a_long_one_is_not(ask):
    cluster = [*gpu_nodes(1, 2), timed("running", 1, 3 * HOUR), timed("waiting", 2)]

    short, long = (ask(cluster, new_job("x", activeDeadlineSeconds=n * HOUR), at=at(HOUR)) for n in (1, 3))

    assert (places(short), places(long)) == (["n0"], ["waiting"])
    assert "backfilled" in short.notes[0]


def test_the_moment_and_the_bindings_of_a_log(ask):
    log = log_of(added(0, *server("a", "g"), *server("b", "g")), life(running("x", "b", gpus=[0]), 10, 10, 100))

    assert places(ask(log, new_job("y", parallelism=2))) == ["a", "b"]
    assert places(ask(log, new_job("y"), at=at(50))) == ["b"]
    assert places(ask(log, new_job("y"), at=at(50), recorded=True)) == ["a"]


def test_a_journal_is_asked_like_a_log(tmp_path):
    journal = ROOT / "tests/compatibility/releases/4df78d2/journal.jsonl"
    (path := tmp_path / "job.json").write_text(json.dumps(new_job("new", template(0))))

    answer = topostream.what_if(path, journal, strict=True)

    assert (answer.time, answer.placed) == (topostream.replay(journal).end, 1)


def test_a_class_counts_only_while_it_exists_or_a_pod_shows_its_value(ask):
    cluster, job = added(0, *gpu_nodes(1, 1), pod("low", {GPU: 1})), new_job("x", template(**URGENT))
    log = log_of(cluster, added(10, HIGH), deleted(20, HIGH))

    assert ask(log, job, at=at(15)).evictions
    assert ask(log_of(cluster, added(0, pod("other", priority=100, **URGENT))), job).evictions
    for second in 5, 25:
        with pytest.raises(topostream.InputError, match="no PriorityClass 'high'"):
            ask(log, job, at=at(second))


def test_claims_come_from_a_template_or_from_a_pod_that_names_it(ask):
    cluster = [*dra.dra_server("a", "gg"), dra.gpu_class()]
    one, claims = dra.claim_template("one", dra.gpus(1)), [{"name": "gpu", "resourceClaimTemplateName": "one"}]
    job = new_job("x", template(0, resourceClaims=claims), parallelism=2)
    gone = log_of(added(0, *cluster, one, pod("old", resourceClaims=claims)), deleted(5, one))

    for answer in ask(cluster, one, job), ask([*cluster, one], job):
        results = [claim["devices"]["results"][0] for each in answer.pods for claim in each.claims.values()]
        assert sorted(each["device"] for each in results) == ["gpu-0", "gpu-1"]
    assert places(ask(gone, job)) == ["a", "waiting"]
    with pytest.raises(topostream.InputError, match="no ResourceClaimTemplate 'one'"):
        ask(cluster, job)
    urgent = ask(gone, HIGH, changed(job, "spec.template.spec.priorityClassName", "high"))
    assert (places(urgent), [each.pod for each in urgent.evictions]) == (["a", "a"], ["default/old"])


def test_plain_pods_and_their_group_in_a_list(ask):
    members = [pod(f"m{n}", {GPU: 1}, labels={POD_GROUP: "g"}) for n in range(3)]
    listed = {
        "apiVersion": "v1",
        "kind": "List",
        "items": [*members, pod_group("g", 3), manifest("Service", "v1", "s", {})],
    }

    assert places(ask(gpu_nodes(1, 2), listed)) == ["waiting"] * 3
    assert ((answer := ask(gpu_nodes(1, 3), listed)).placed, answer.skipped) == (3, {"Service": 1})


def test_a_stateful_set_stops_at_the_first_pod_that_waits(ask):
    ordered = new_app("StatefulSet", "db", 4)

    assert places(ask(gpu_nodes(1, 2), ordered)) == ["n0", "n0", "waiting", "not-created"]
    assert places(ask(gpu_nodes(1, 2), changed(ordered, "spec.podManagementPolicy", "Parallel")))[3] == "waiting"


def test_a_stateful_sets_claims_are_kept_bound_or_provisioned(ask):
    nodes = [node(name, room={GPU: 8}, labels={ZONE: name}) for name in "abc"]
    kept = claim("data-db-0", "cloud", "old"), volume("old", "c", "cloud", of="data-db-0")
    db = new_app("StatefulSet", "db", 2, volumeClaimTemplates=[claim_template()])

    assert places(ask([*nodes, storage_class("cloud"), *kept, volume("free", "b", "cloud")], db)) == ["c", "b"]
    at_once = ask([*nodes, storage_class("cloud", "example.com/disks", zones="b", waits=False)], db)
    assert places(at_once) == ["b", "b"]
    assert "default/data-db-0, default/data-db-1 are provisioned" in at_once.notes[-1]


def test_what_makes_no_pods_says_so(ask):
    suspended, gated = new_job("x", suspend=True), new_job("g", template(schedulingGates=[{"name": "later"}]))
    queued = changed(suspended, "metadata.labels", {"kueue.x-k8s.io/queue-name": "q"})
    none = suspended, new_app("Deployment", "y", 0), new_job_set("z", replicated("w"), suspend=True)

    assert [each.status for each in ask(gpu_nodes(1), *none).workloads] == ["no-pods"] * 3
    assert places(answer := ask(gpu_nodes(1), queued, gated)) == ["n0", "gated"]
    assert "as if Kueue admitted it now" in answer.notes[0]


def test_a_job_sets_labels_and_claims():
    """The values follow labelAndAnnotateObject and addVolumes in JobSet's controller."""
    mounts = changed(template(), "spec.containers.0.volumeMounts", [{"name": "data", "mountPath": "/data"}])
    entries = replicated("a", 1, groupName="g"), replicated("b", 2), replicated("c", 2, 2, mounts, groupName="g")

    pods, objects = made_of([new_job_set("s", *entries, volumeClaimPolicies=[{"templates": [claim_template()]}])])

    assert sorted(objects) == ["data-s", "s-a-0", "s-b-0", "s-b-1", "s-c-0", "s-c-1"]
    assert [name[:-6] for name in pods if "volumes" in pods[name]["spec"]] == [
        f"s-c-{job}-{index}" for job in (0, 1) for index in (0, 1)
    ]
    labels = [*pods.values()][-1]["metadata"]["labels"]
    assert {key.removeprefix(JOB_SET): value for key, value in labels.items() if key.startswith(JOB_SET)} == {
        "jobset-name": "s",
        "jobset-uid": objects["s-c-1"]["metadata"]["ownerReferences"][0]["uid"],
        "replicatedjob-name": "c",
        "replicatedjob-replicas": "2",
        "job-index": "1",
        "restart-attempt": "0",
        "global-replicas": "5",
        "job-global-index": "4",
        "priority": "0",
        "job-key": "e66e0194c0d8ea7239b318e0c1e60ddd42dab7d2",
        "group-name": "g",
        "group-replicas": "3",
        "job-group-index": "2",
    }


def test_a_job_set_is_one_gang(ask):
    job_set = new_job_set("s", replicated("a", 1, 1, template(1, GANG)), replicated("b", 2, 2, template(1, GANG)))

    assert (ask(gpu_nodes(1, 4), job_set).placed, ask(gpu_nodes(1, 5), job_set).placed) == (0, 5)


def test_a_job_sets_entries_start_in_their_order(ask):
    first, in_order = replicated("a", pods=template(2, GANG)), {"startupPolicyOrder": "InOrder"}
    job_set = new_job_set("s", first, replicated("b", 2, pods=template(1, GANG)), startupPolicy=in_order)
    after = [
        replicated(name, dependsOn=[{"name": other, "status": status}])
        for name, other, status in (("b", "a", "Ready"), ("c", "a", "Complete"), ("d", "c", "Ready"))
    ]

    assert places(ask(gpu_nodes(1, 4), job_set)) == ["n0"] * 3
    assert places(ask(gpu_nodes(1, 1), job_set)) == ["waiting", "not-created", "not-created"]
    answer = ask(gpu_nodes(1), new_job_set("s", replicated("a"), *after))
    assert places(answer) == ["n0", "n0", "not-created", "not-created"]
    assert answer.pods[2].message == "It is created only once a is complete."


@pytest.mark.parametrize("annotations", [None, GANG])
def test_each_job_gets_its_own_domain(ask, annotations):
    racks = [node(f"{rack}{n}", room={GPU: 1}, labels={"rack": rack}) for n in range(3) for rack in "ab"]
    entry = replicated("w", 2, 2, template(1, annotations))

    answer = ask(racks, new_job_set("s", entry, annotations={EXCLUSIVE: "rack"}))

    assert sorted((each.pod[:-8], each.node[0]) for each in answer.pods) == [
        *[("default/s-w-0", "a")] * 2,
        *[("default/s-w-1", "b")] * 2,
    ]


def test_a_job_set_on_labelled_nodes():
    engine, labels = Engine(Policy()), {f"alpha.{JOB_SET}namespaced-job": "default_s-w-0"}
    taints = [{"key": f"alpha.{JOB_SET}no-schedule", "effect": "NoSchedule"}]
    engine.apply(joined(NodeRow("a"), node("a", room={GPU: 8}, labels=labels, taints=taints), False))
    annotations = {EXCLUSIVE: "rack", f"alpha.{JOB_SET}node-selector": "true"}

    pods, _ = made_of([new_job_set("s", replicated("w", 1, 2), annotations=annotations)], engine)

    assert [(each["spec"]["nodeSelector"], "affinity" in each["spec"]) for each in pods.values()] == [
        (labels, False)
    ] * 2
    assert engine.state.pods == {}


def test_a_name_that_has_pods_is_refused_and_one_that_has_none_is_a_new_run(ask):
    exported = changed(new_job("x"), "metadata.uid", "uid-of-x") | {"status": {"succeeded": 1}}
    web = owned(pod("web-abc-1", labels={"pod-template-hash": "abc"}), "web-abc")

    assert places(ask([*gpu_nodes(1), exported], exported)) == ["n0"]
    for old, new in (
        (owned(pod("x-1"), "x", "Job"), exported),
        (web, new_app("Deployment", "web")),
        (pod("db-0"), new_app("StatefulSet", "db")),
    ):
        with pytest.raises(topostream.InputError, match="in the cluster already"):
            ask([*gpu_nodes(1), old], new)


@pytest.mark.parametrize(
    ("path", "value", "note"),
    [
        ("spec.template.spec.schedulerName", None, "the pods go to default-scheduler"),
        ("spec.template.spec.restartPolicy", None, "restartPolicy must be Never or OnFailure"),
        ("spec.fromTheFuture", 1, "'fromTheFuture', which is ignored"),
        ("spec.managedBy", "example.com/other", "it is managed by 'example.com/other'"),
        ("metadata.name", "My_Job", "would refuse its name"),
        ("apiVersion", "v1", "it is read as batch/v1"),
    ],
)
def test_a_doubt_that_does_not_change_the_answer_is_a_note(ask, path, value, note):
    answer = ask(gpu_nodes(1), changed(new_job("x"), path, value))

    assert (answer.placed, [note in each for each in answer.notes]) == (1, [True])


VOLCANO = manifest("Job", "batch.volcano.sh/v1alpha1", "v", {"tasks": [{"template": template()}]})
BAD = [
    ([new_job("x", paralelism=4)], "did you mean parallelism?"),
    ([new_job("x", nodeSelector={})], "nodeSelector does not belong directly under spec"),
    ([new_job("x", template(nodeselector={}))], "nodeselector must be spelled nodeSelector"),
    ([new_job("x", template("many"))], "in spec.template, "),
    ([new_job("x", template(containers=None))], "spec.containers is missing"),
    ([new_job("x", template(nodeName="a"))], "bypasses the scheduler"),
    ([new_job("x", template=None)], "spec.template is missing"),
    ([new_job("x", parallelism=-1)], "spec.parallelism must not be negative"),
    ([new_job("x", completionMode="indexed")], "must be one of NonIndexed, Indexed"),
    ([new_job("")], "metadata.name is missing"),
    ([new_job("x") | {"kind": "job"}], "must be spelled Job"),
    ([new_job("x"), new_job("x")], "the Job default/x twice"),
    ([new_app("Deployment", "x", "{{ .Values.replicas }}")], "spec.replicas must be a whole number"),
    ([new_app("Deployment", "x", 2_000_000_000)], "2,000,000,000 pods; the limit for a what-if is 10,000"),
    ([new_job("a", parallelism=2), new_app("StatefulSet", "x", 9999)], "9,999 pods, beside 2 others"),
    ([new_job_set("x", replicated("w", 5000, 5000))], "25,000,000 pods"),
    ([new_job_set("x", replicated("w", 10**9, 0))], "1,000,000,000 Jobs"),
    ([new_job_set("x", replicated("w", dependsOn=[{"name": "w", "status": "Ready"}]))], "no earlier entry"),
    ([new_job_set("x") | {"spec": None}], "spec.replicatedJobs is missing"),
    ([new_job("x"), pod_group("g", "all")], "PodGroup g: "),
    ([new_job("x"), node("a")], "Node a: it is part of the cluster"),
    ([{"type": "ADDED", "object": new_job("x")}], "an event of a log"),
    ([VOLCANO], "Job.batch.volcano.sh v: pods are made only of a Job, "),
    ([HIGH], "it has no Job, "),
    (["text"], "neither a Kubernetes object"),
]


@pytest.mark.parametrize(("manifests", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_manifest_is_refused_before_the_log_is_read(tmp_path, manifests, cause):
    (path := tmp_path / "new.yaml").write_text(yaml.safe_dump_all(manifests))

    with pytest.raises(topostream.InputError) as raised:
        topostream.what_if(path, tmp_path / "missing")

    assert (raised.value.problem.file, cause in raised.value.problem.cause) == (str(path), True), raised.value


def test_a_workload_of_another_kind_is_never_dropped_in_silence(ask):
    assert "Job.batch.volcano.sh v: " in ask(gpu_nodes(1), new_job("x"), VOLCANO).notes[0]


def test_a_manifest_among_the_logs_points_to_the_flag_and_a_dump_does_not(tmp_path):
    new = new_job("a"), new_app("Deployment", "b"), new_app("StatefulSet", "c"), new_job_set("d", replicated("w"))
    dumped = [changed(each, "metadata.uid", f"uid-{each['kind']}") | {"status": {}} for each in new]
    owners = ("a", "Job"), ("b-5d8f", "ReplicaSet"), ("c", "StatefulSet"), ("d-w-0", "Job")
    their_pods = [owned(pod(f"{name}-0"), name, kind) for name, kind in owners]

    def named(*items):
        (path := tmp_path / "input").write_text(json_lines(node(), *items))
        return topostream.replay(path, strict=True).workloads_without_pods

    assert named(*dumped) == named(*new, *their_pods) == named(new[0] | {"status": {"succeeded": 1}}) == ()
    assert named(*new) == ("Deployment default/b", "Job default/a", "JobSet default/d", "StatefulSet default/c")
    for arguments in ["replay"], ["explain", "a"], ["replay", *EXAMPLE[2:]]:
        assert "--submit FILE" in command(*arguments, tmp_path / "input").output


def test_the_commands():
    printed = json.loads(command("replay", *EXAMPLE[:3], "-", "--json", input=EXAMPLE[3].read_text()).stdout)

    assert printed == json.loads(json.dumps(topostream.what_if(EXAMPLE[3], EXAMPLE[:2]).to_dict()))
    assert "give --at now" in printed["notes"][-1]
    waiting, placed = (json.loads(command("explain", name, *EXAMPLE, "--json").stdout) for name in ("train", "ml/chat"))
    assert (waiting["pod"], waiting["status"]) == (printed["pods"][2]["pod"], "waiting")
    assert waiting["estimate"]["start"] == printed["explanations"][0]["estimate"]["start"] == "2026-01-01T12:00:00Z"
    assert placed["placement"]["decided_by"] == "only node"
    for arguments, words in ((*EXAMPLE, "--out", "-"), "--out does not go"), ((EXAMPLE[0], "--at", "now"), "--at goes"):
        assert ((result := command("replay", *arguments)).exit_code, words in result.output) == (2, True)


def test_pods_that_start_in_turn_are_summed_up_by_the_first_and_the_last(ask):
    cluster = [node("a", room={GPU: 1}), timed("blocker", 1, HOUR)]
    spec = timed("each", 1, HOUR, restartPolicy="Never")["spec"]
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "j"}}
    answer = ask(cluster, job | {"spec": {"parallelism": 2, "template": {"spec": spec}}})

    assert answer.workloads[0].message == "It waits; the expected start is in 1h00m (the last pod in 2h00m)."
