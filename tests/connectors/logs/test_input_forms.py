"""Every form of input, and files as people save and type them."""

import codecs
import gzip
import json

import pytest
import yaml

from connectors.kubernetes.kinds import trimmed
from connectors.logs import reader
from tests.support.objects import GPU, JOINT, RDMA, changed, container, event, json_lines, node, pod, server

OBJECTS = [*server("a", "gn gn"), pod("x", {GPU: 1, RDMA: 100}, JOINT), pod("y", {GPU: 2})]
EXPECTED = ["x -> a gpu 0 rdma 0 (pcie)", "y waits: too few free gpu devices"]
EVENTS = [event(item) for item in OBJECTS]
LIST = {"apiVersion": "v1", "items": OBJECTS, "kind": "List", "metadata": {"resourceVersion": ""}}

FORMS = {
    "event log": json_lines(*EVENTS),
    "timed event log": json_lines(*(event(item, second=5) for item in OBJECTS)),
    "objects, one a line": json_lines(*OBJECTS),
    "indented watch": "".join(json.dumps(each, indent=4) + "\n" for each in EVENTS),
    "watch without line ends": "".join(map(json.dumps, EVENTS)),
    "json dump": json.dumps(LIST, indent=4),
    "minified dump": json.dumps(LIST),
    "two dumps in one file": "".join(
        json.dumps(LIST | {"items": part}, indent=2) for part in (OBJECTS[:2], OBJECTS[2:])
    ),
    "array": json.dumps(EVENTS, indent=2),
    "yaml dump": yaml.safe_dump(LIST),
    "yaml watch": yaml.safe_dump_all(EVENTS),
    "manifests": "# a comment\n---\n" + yaml.safe_dump_all(OBJECTS) + "---\n# nothing here\n...\n",
    "yaml with its version": yaml.safe_dump_all(OBJECTS, version=(1, 1), explicit_end=True),
    "flow-style manifests": yaml.safe_dump_all(OBJECTS, default_flow_style=True, explicit_start=True),
    "json manifests between ---": "\n---\n".join(json.dumps(item) for item in OBJECTS),
}
SAVINGS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n  \n{text}\n\n".encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_however_saved(form, saving, replayed):
    assert replayed(SAVINGS[saving](FORMS[form]), strict=True)[0] == EXPECTED


def own_list(kind, *items, version="v1"):
    bare = [{key: value for key, value in item.items() if key not in ("apiVersion", "kind")} for item in items]
    return {"kind": f"{kind}List", "apiVersion": version, "metadata": {}, "items": bare}


@pytest.mark.parametrize(
    "spell",
    [
        lambda value: json.dumps(value, indent=4) + "\n",
        lambda value: json.dumps(value, sort_keys=True) + "\n",
        lambda value: "---\n" + yaml.safe_dump(value),
    ],
    ids=["json", "sorted json", "yaml"],
)
def test_a_cluster_info_dump(spell, replayed):
    events = own_list("Event", {"metadata": {"name": "e"}, "type": "Normal", "reason": "Pulled"})
    foreign = own_list("Node", node("b"), version="longhorn.io/v1beta2")
    name = "container main of pod default/x ===="
    log = f'==== START logs for {name}\n{{"level":"info"}}\n{{"kind":"Pod"}}\n---\n[ ok==== END logs for {name}\n'
    before = own_list("Node", node()), foreign, events, own_list("Pod") | {"items": None}, own_list("Pod", pod("x"))
    after = own_list("Pod", pod("y"))

    lines, summary = replayed("".join(map(spell, before)) + log + log + spell(after), strict=True)

    assert lines == ["x -> a", "y -> a"]
    assert summary.skipped == {"Event": 1, "Node.longhorn.io": 1}


def test_items_that_wait_for_their_lists_kind_keep_their_lines(replayed):
    text = yaml.safe_dump(own_list("Pod", pod("x"), pod("bad", {"memory": "16GB"})))
    lines, summary = replayed(json.dumps(node()), text)

    assert lines == ["x -> a"]
    assert [problem.line for problem in summary.problems] == [text[: text.rindex("\n- ")].count("\n") + 2]


def test_the_apis_own_lists_leave_out_the_kind(replayed):
    bare = {key: value for key, value in pod("x").items() if key not in ("apiVersion", "kind")}
    pods = {"kind": "PodList", "apiVersion": "v1", "items": [bare]}

    assert replayed(json.dumps(node()), json.dumps(pods), strict=True)[0] == ["x -> a"]


def test_an_empty_list_is_fine(replayed):
    assert replayed(json.dumps(LIST | {"items": []}), yaml.safe_dump(LIST | {"items": []}), strict=True)[0] == []


def test_a_manifest_as_typed(replayed):
    typed = """
kind: Node
metadata: {name: 7, labels: {version: 1.10, spare: no}}
spec: {unschedulable: No}
status:
  capacity: {cpu: 1.5, pods: 10}
  conditions: [{type: Ready, status: True}]
--- # café
kind: Pod
metadata:
  name: x
  labels:
  creationTimestamp: 2026-01-01 05:30:00+05:30
spec:
  nodeSelector: {version: "1.10", spare: "no"}
  containers:
  - &main {name: one, resources: {limits: {cpu: .5}}}
  - {<<: *main, name: two}
  - {<<: *main, name: three, resources: ~}
""".encode("latin-1")
    lines, summary = replayed(typed, strict=True)

    assert (lines, summary.end) == (["x -> 7"], "2026-01-01T00:00:00Z")


def test_other_kinds_are_skipped_and_counted(replayed):
    others = [
        {"apiVersion": "v1", "kind": "Secret", "type": "Opaque"},
        {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "a"}},
        {"apiVersion": "apps/v1", "kind": "Deployment", "items": [pod("inside")]},
        {"type": "BOOKMARK", "object": {"kind": "Pod"}},
    ]
    lines, summary = replayed(json_lines(node(), *others, pod("x")), strict=True)

    assert lines == ["x -> a"]
    assert summary.skipped == {"Bookmark": 1, "Deployment.apps": 1, "Node.longhorn.io": 1, "Secret": 1}


def test_only_scheduling_fields_are_kept():
    secret = "hunter2"
    leaky = container({"cpu": 1}, env=[{"name": "TOKEN", "value": secret}], command=[secret], args=[secret])
    annotations = {"kubectl.kubernetes.io/last-applied-configuration": secret} | JOINT
    volumes = [{"name": "v", "csi": {"volumeAttributes": {"key": secret}}}]
    item = pod(
        "x", None, annotations, containers=[leaky], initContainers=leaky, ephemeralContainers=[leaky], volumes=volumes
    )
    kept = trimmed(changed(item, "status.containerStatuses", [{"name": "main", "state": {"message": secret}}]))

    assert secret not in json.dumps(kept)
    assert kept["metadata"]["annotations"] == JOINT


@pytest.mark.parametrize(
    ("head", "separator", "tail"), [("", "\n", ""), ('{"items":[', ",", "]}"), ("items:\n- ", "\n- ", "")]
)
def test_a_file_is_streamed_not_loaded(head, separator, tail, write):
    items = (json.dumps({"kind": "Pod", "metadata": {"name": f"{n}", "x": "x" * 50_000}}) for n in range(400))
    path, sizes = write(head + separator.join(items) + tail), []
    records = reader.read_log(str(path), sizes.append)

    assert next(records).item["metadata"]["name"] == "0"
    assert sum(sizes) < path.stat().st_size / 2
    assert sum(1 for _ in records) == 399


class TestTime:
    ONE = node(room={"pods": 1})

    def test_files_are_merged_by_time(self, replayed):
        first = json_lines(event(self.ONE, second=0), event(pod("late"), second=30))
        second = json_lines(event(pod("early"), second=10), event(pod("early"), "DELETED", 20))
        expected = ["early -> a", "early leaves a: deleted", "late -> a"]

        assert replayed(first, second)[0] == replayed(second, first)[0] == expected

    def test_a_dump_is_there_from_the_start_whatever_its_age(self, replayed):
        dump = json.dumps(changed(node(), "metadata.creationTimestamp", "2030-01-01T00:00:00Z"))
        lines, summary = replayed(json_lines(event(pod("x"), second=10)), dump)

        assert (lines, summary.start, summary.end) == (["x -> a"], "2026-01-01T00:00:10Z", "2026-01-01T00:00:10Z")

    def test_an_older_dump_is_an_instant_of_its_own(self, replayed):
        dump = json_lines(self.ONE, pod("old", created="2025-12-31T00:00:00Z"))
        lines, summary = replayed(
            dump, json_lines(event(pod("urgent", priority=9, preemptionPolicy="Never"), second=0))
        )

        assert (lines, summary.start) == (["old -> a", "urgent waits: too many pods"], "2025-12-31T00:00:00Z")

    def test_without_times_added_events_run_together_and_any_other_starts_an_instant(self, replayed):
        run = [event(pod("low")), event(pod("high", priority=1)), event(self.ONE)]
        lines, _ = replayed(
            json_lines(
                *run,
                event(pod("high"), "DELETED"),
                event(None, "TICK"),
                event(pod("z", priority=9, preemptionPolicy="Never")),
            )
        )

        assert lines == [
            "high -> a",
            "low waits: too many pods",
            "high leaves a: deleted",
            "low -> a",
            "z waits: too many pods",
        ]

    def test_without_times_the_clock_is_the_latest_creation(self, replayed):
        pods = pod("x", created="2026-03-01T00:00:00Z"), pod("y", created="2026-02-01T00:00:00Z")

        assert replayed(json_lines(node(), *pods))[1].end == "2026-03-01T00:00:00Z"

    def test_a_tick_moves_the_clock(self, replayed):
        assert replayed(json_lines(event(node(), second=0), event(None, "TICK", 3600)))[1].end == "2026-01-01T01:00:00Z"

    def test_lines_out_of_order_are_put_in_order(self, replayed):
        times = {"far": 80_000, "second": 20, "first": 10, "third": 30}
        log = json_lines(event(node(), second=0), *(event(pod(name), second=time) for name, time in times.items()))

        assert replayed(log, strict=True)[0] == ["first -> a", "second -> a", "third -> a", "far -> a"]

    def test_an_event_from_too_far_back_is_applied_late_and_reported(self, replayed):
        ticks = (event(None, "TICK", second) for second in range(10, 1020))
        lines, summary = replayed(json_lines(event(node(), second=9), *ticks, event(pod("x"), second=3)))

        assert lines == ["x -> a"]
        assert [(each.line, each.cause[:14]) for each in summary.problems] == [(1012, "time goes back")]
