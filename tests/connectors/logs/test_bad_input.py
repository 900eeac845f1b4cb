"""One bad record stops nothing and is reported; an unreadable file stops with its line and cause."""

import contextlib
import gzip
import json
from copy import deepcopy
from functools import reduce
from itertools import combinations_with_replacement, product
from operator import getitem

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.jobs import POD_GROUP, pod_group
from tests.support.objects import (
    GPU,
    PARTITIONS,
    PREFERRED,
    RDMA,
    REQUIRED,
    SAME_PCIE,
    VF,
    changed,
    container,
    device,
    event,
    json_lines,
    node,
    pod,
    running,
)
from topostream import InputError

NODE, LAST = json_lines(event(node())), json_lines(event(pod("last")))
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))
BAD_LINES = {
    "prose": ("Error from server (Forbidden)", "not valid JSON"),
    "cut off in a string": ('{"type":"ADDED","object":{"kind":"Po', "cut off"),
    "cut off before a value": ('{"type":"ADDED","object":', "cut off"),
    "trailing comma": ('{"type":"TICK",}', " comma "),  # Python 3.13 has words of its own for it
    "comment": ("// the night shift", "JSON has no comments"),
    "misspelt kind": ('{"kind":"pod"}', "must be spelled Pod"),
    "bracketed log line": ("[INFO] restarting", "not valid JSON"),
    "stray bracket": ("[", "not valid JSON"),
    "rotation notice": ("--- log rotated ---", "not valid JSON"),
    "hole of a truncated log": ("\0" * 4096, "not valid JSON"),
    "number": ("42", "neither a Kubernetes object nor a watch event"),
    "not a number": ('{"type":"TICK","time":NaN}', "not valid JSON"),
    "no kind": ("{}", "no kind"),
    "no object": ('{"type":"ADDED"}', "has no object"),
    "unknown type": (json.dumps(event(pod("x"), "CREATED")), "type must be"),
    "watch error": ('{"type":"ERROR","object":{"kind":"Status","code":410}}', "events may be missing"),
    "bad time": (json.dumps(event(pod("x")) | {"time": "01/02/2026"}), "time must be a time such as"),
    "time without a zone": (json.dumps(event(pod("x")) | {"time": "2026-01-01T00:00:00"}), "no time zone"),
    "no name": ('{"kind":"Pod","metadata":{}}', "metadata.name is missing"),
    "bad quantity": (json.dumps(pod("x", {"memory": "16GB"})), "Pod default/x: memory: '16GB' is not a quantity"),
    "negative quantity": (json.dumps(pod("x", {"cpu": -1})), "not a quantity"),
    "huge quantity": (json.dumps(pod("x", {"cpu": "1e99"})), "too large"),
    "wrong shape": (json.dumps(pod("x", containers="main")), "spec.containers must be a list"),
    "unquoted annotation": (json.dumps(pod("x", {GPU: 1}, {"koordinator.sh/a": {}})), "put it in quotes"),
    "deep": ('{"kind":"Pod","x":' + "[" * 300 + "]" * 300 + "}", "limit of 200 levels"),
    "very deep": ('{"kind":"Pod","x":' + "[" * 200_000, "limit of 200 levels"),
    "large": ('{"kind":"Pod","x":"' + "x" * 9 * 2**20 + '"}', "limit of 8 MiB"),
}
BAD_DOCUMENTS = {
    "tab": ("kind: Pod\nmetadata:\n\tname: x", 3, "tab"),
    "indentation": ("kind: Pod\n  metadata: {}", 2, "indentation"),
    "missing ---": ("kind: Pod\nmetadata: {name: x}\nkind: Pod", 3, "is a --- line missing"),
    "no-break space": ("kind:\xa0Pod", 1, "no-break space"),
    "template": ("kind: Pod\nmetadata:\n  name: {{ .Name }}", 3, "template"),
    "control character": ("kind: Pod\nmetadata: \x00", 2, "control character"),
    "alias without anchor": ("kind: *nothing", 1, "no anchor"),
    "alias of itself": ("kind: &loop [*loop]", 1, "no anchor"),
    "alias bomb": (BOMB, 7, "aliases add more text"),
    "aliases of a long text": (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 4000}]", 2, "aliases add more text"),
    "limits beside resources": ("kind: Pod\nspec:\n  containers:\n  - resources:\n    limits: {}", 1, "indentation"),
    "spec under metadata": ("kind: Pod\nmetadata:\n  name: x\n  spec: {}", 1, "indentation"),
    "misspelt field": ("kind: Pod\nspec: {nodeselector: {}}", 1, "must be spelled nodeSelector"),
    "misplaced affinity": ("kind: Pod\nspec: {podAntiAffinity: {}}", 1, "does not belong directly under spec"),
    "shortened key": ("kind: Pod\nspec: {affinity: {podAffinity: {required: []}}}", 1, "requiredDuringScheduling"),
    "volumes in a container": ("kind: Pod\nspec: {containers: [{volumes: []}]}", 1, "directly under containers"),
    "misspelt minimum": ("kind: PodGroup\nspec: {minMembers: 2}", 1, "must be spelled minMember"),
    "missing level": ("kind: PersistentVolume\nspec: {nodeAffinity: {nodeSelectorTerms: []}}", 1, "under nodeAffinity"),
    "deep": ("kind: " + "[" * 200_000, 1, "limit of 200 levels"),
    "deep by aliases": ("a: &a " + "[" * 150 + "]" * 150 + "\nb: " + "[" * 150 + "*a" + "]" * 150, 2, "limit of 200"),
    "large": ("kind: " + "x" * 9 * 2**20, 1, "limit of 8 MiB"),
}


def only_problem(summary):
    (problem,) = summary.problems
    return problem


@pytest.mark.parametrize("position", [1, 2, 3])
@pytest.mark.parametrize("name", BAD_LINES)
def test_a_bad_line(name, position, replayed):
    line, cause = BAD_LINES[name]
    log = [NODE, LAST]
    log.insert(position - 1, line + "\n")
    lines, summary = replayed("".join(log))

    assert lines == ["last -> a"]
    assert only_problem(summary).line == position
    assert cause in only_problem(summary).cause
    with pytest.raises(InputError, match=f":{position}: "):
        replayed("".join(log), strict=True)


def test_a_log_cut_off_anywhere_in_its_last_line(replayed):
    line = json.dumps(event(pod("cut")))
    for length in range(1, len(line), 7):
        lines, summary = replayed(NODE + LAST + line[:length])

        assert lines == ["last -> a"]
        assert str(only_problem(summary)).endswith(":3: not valid JSON: it is cut off")


def test_each_of_several_bad_lines_is_reported(replayed):
    lines, summary = replayed(NODE + 'oops\n{"type":\n' + "  " + LAST + "oops\n")

    assert (lines, [problem.line for problem in summary.problems]) == (["last -> a"], [2, 3, 5])


def test_a_stray_document_separator_does_not_turn_a_log_into_yaml(replayed):
    lines, summary = replayed(NODE + NODE + "---\n" + LAST)

    assert (lines, only_problem(summary).line) == (["last -> a"], 3)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("strays", list(product(["[\n", "---\n"], repeat=2)))
def test_two_stray_lines_anywhere_cost_no_record(strays, indent, replayed):
    values = [json.dumps(event(item), indent=indent) + "\n" for item in (node(), pod("x"), pod("y"))]
    for first, second in combinations_with_replacement(range(4), 2):
        log = [*values[:first], strays[0], *values[first:second], strays[1], *values[second:]]
        lines, summary = replayed("".join(log))

        assert lines == ["x -> a", "y -> a"], (first, second)
        assert summary.problem_count >= strays.count("[\n")


def test_separators_between_large_records_do_not_hide_the_log_after_them(replayed):
    large = json_lines(event(node(labels={"padding": "x" * 40_000})))
    lines, _ = replayed(f"{large}---\n{large}---\n{json_lines(event(pod('first')))}oops\n{LAST}")

    assert lines == ["first -> a", "last -> a"]


def test_a_bracket_before_a_record_on_its_line_loses_nothing(replayed):
    lines, summary = replayed(f"[{NODE}[{LAST}")

    assert (lines, [problem.line for problem in summary.problems]) == (["last -> a"], [1, 2])


@pytest.mark.parametrize("items", [1, 2, 3])
def test_an_array_that_is_cut_off_is_not_taken_for_a_log(items, replayed):
    with pytest.raises(InputError, match="cut off"):
        replayed(json.dumps([node(), pod("x"), pod("y")][:items], indent=2)[:-1])


def test_a_bound_pod_with_a_bad_time_still_counts(replayed):
    holder = event(running("old", gpus=[0])) | {"time": "noon"}
    lines, summary = replayed(NODE + json_lines(device("a", "gg"), holder, pod("x", {GPU: 1})))

    assert (lines, only_problem(summary).line) == (["x -> a gpu 1"], 3)


@pytest.mark.parametrize(
    ("pods", "cause"),
    [
        ((pod("last"), pod("copy", uid="uid-last")), "its UID is that of default/last"),
        ([changed(pod("last", {"cpu": n}), "metadata.uid", None) for n in (999, 1)], "same name"),
    ],
)
def test_a_pod_that_collides_with_another_is_reported(pods, cause, replayed):
    lines, summary = replayed(NODE + json_lines(*pods))

    assert lines == ["last -> a"]
    assert cause in only_problem(summary).cause


def test_a_bad_value_among_indented_ones(replayed):
    broken = json.dumps(event(pod("broken")), indent=2).replace('"kind":', '"kind"')
    lines, summary = replayed(f"{NODE}{broken}\n{json.dumps(event(pod('last')), indent=2)}")

    assert (lines, only_problem(summary).line) == (["last -> a"], 6)


@pytest.mark.parametrize("name", BAD_DOCUMENTS)
def test_a_bad_yaml_document(name, replayed):
    document, line, cause = BAD_DOCUMENTS[name]
    lines, summary = replayed(f"{NODE}---\n{document}\n---\n{LAST}")

    assert (lines, only_problem(summary).line) == (["last -> a"], 2 + line)
    assert cause in only_problem(summary).cause


@pytest.mark.parametrize("spell", [lambda dump: json.dumps(dump, indent=4), yaml.safe_dump])
def test_a_bad_item_of_a_dump_is_reported_at_its_own_line(spell, replayed):
    text = spell({"items": [node(), {"kind": "Pod", "metadata": {"name": "x"}, "spec": "odd"}, pod("last")]})
    lines, summary = replayed(text)

    assert lines == ["last -> a"]
    assert 0 <= text[: text.index("odd")].count("\n") + 1 - only_problem(summary).line <= 5


def test_a_name_that_is_not_utf8_is_reported(replayed):
    lines, summary = replayed((NODE + LAST).encode() + b'{"kind":"Pod","metadata":{"name":"caf\xe9"}}')

    assert (lines, only_problem(summary).line) == (["last -> a"], 3)
    assert "UTF-8" in only_problem(summary).cause


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "log-1: the file is empty"),
        ("NAME   READY   STATUS\nweb-0  1/1     Running\n", "log-1:1: this is neither a Kubernetes object"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "log-1:2: not valid YAML or JSON"),
        (json.dumps({"items": [node(), pod("x")]}, indent=2)[:-300], r"log-1:\d\d: not valid JSON: it is cut off"),
        (json.dumps({"items": [node(), pod("x")]})[:-1], "log-1:1: not valid JSON: it is cut off"),
        ("items:\n- {kind: Node}\n- kind: Pod\n   x: y\n", "log-1:4: not valid YAML"),
        ("apiVersion: v1\nitems:\n- {kind: Node}\n- kind: Pod\n", "log-1:5: the dump is cut off"),
        (gzip.compress((NODE * 9).encode())[:-12], "gzip data is cut off"),
        (b"\x1f\x8b" + b"\x08" * 40, "gzip data is cut off or damaged"),
    ],
    ids=range(9),
)
def test_an_unreadable_file(content, message, replayed):
    with pytest.raises(InputError, match=message):
        replayed(content)


def test_a_message_never_quotes_the_text_around_a_fault(replayed):
    secret = pod("x", containers=[container({}, env=[{"name": "TOKEN", "value": "hunter2"}])])
    _, from_json = replayed(NODE + json.dumps(secret).replace('"hunter2"', '"hunter2" oops'))
    _, from_yaml = replayed(NODE + "---\n" + yaml.safe_dump(secret).replace("hunter2", "hunter2: oops"))

    assert "hunter2" not in only_problem(from_json).cause + only_problem(from_yaml).cause


TERM = {"matchExpressions": [{"key": "a", "operator": "NotIn", "values": ["b"]}]}
RICH_LOG = [
    event(node(taints=[{"key": "k", "effect": "PreferNoSchedule"}], room={GPU: 2}), second=0),
    event(device("a", "gn gn", annotations={PARTITIONS: '{"1":[{"minors":[0]}]}'}), second=0),
    event({"kind": "PriorityClass", "metadata": {"name": "c"}, "value": 1, "globalDefault": True}),
    event(running("old", gpus=[1], affinity={"podAntiAffinity": {REQUIRED: [{"labelSelector": TERM}]}}, namespace="n")),
    event(
        pod(
            "x",
            None,
            SAME_PCIE | VF,
            created="2026-01-01T00:00:00Z",
            containers=[container({GPU: 1, RDMA: 1}, ports=[{"hostPort": 1}])],
            affinity={
                "nodeAffinity": {
                    REQUIRED: {"nodeSelectorTerms": [TERM]},
                    PREFERRED: [{"weight": 1, "preference": TERM}],
                }
            },
            tolerations=[{"key": "k", "operator": "Exists"}],
            priorityClassName="c",
            volumes=[{"name": "v"}],
        ),
        second=1,
    ),
    event(changed(pod("x"), "status.phase", "Failed"), "MODIFIED", 2),
    event(node(), "DELETED", 3),
]


def paths(value, prefix=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, member in members:
        yield (*prefix, key)
        yield from paths(member, (*prefix, key))


@pytest.mark.parametrize(
    "wrong", [None, True, -1, 2**70, 1.5, "", "text", "9999-12-31T23:59:59-23:00", [], [[]], {}, {"a": {}}], ids=repr
)
def test_no_value_in_any_field_stops_the_rest(wrong, replayed):
    rest = json_lines(
        event(node("other", labels={"spare": "yes"})), event(pod("last", nodeSelector={"spare": "yes"}, namespace="z"))
    )
    for *parents, last in paths(RICH_LOG):
        log = deepcopy(RICH_LOG)
        reduce(getitem, parents, log)[last] = wrong

        assert "z/last -> other" in replayed(json_lines(*log) + rest)[0], (*parents, last)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([json_lines(*RICH_LOG), json.dumps({"items": RICH_LOG}, indent=1), yaml.safe_dump_all(RICH_LOG)]),
    st.integers(0, 9000),
    st.integers(0, 40),
    st.text('{}[]",:-&*!|<?\\\n\t #%\x00\x85a1', max_size=5),
)
def test_damaged_text_ends_in_a_summary_or_a_clear_error(replayed, text, start, length, noise):
    damaged = text[:start] + noise + text[start + length :]
    with contextlib.suppress(InputError):
        _, summary = replayed(damaged)
        assert summary.events + summary.problem_count + sum(summary.skipped.values()) >= len(RICH_LOG) - 2


@pytest.mark.parametrize(
    ("uids", "second_name", "starts", "warning"),
    [
        ((None, None), "job", True, "same name"),
        (("dumped", None), "job", True, "same name"),
        ((None, "dumped"), "job", True, None),
        (("copied", "copied"), "other", False, "its UID is that of the PodGroup default/job"),
    ],
)
def test_two_objects_of_one_name_or_uid(uids, second_name, starts, warning, replayed):
    groups = pod_group("job", 2), pod_group(second_name, 1)
    items = (changed(group, "metadata.uid", uid) for group, uid in zip(groups, uids, strict=True))
    lines, summary = replayed(NODE + json_lines(*items, pod("x", labels={POD_GROUP: "job"})))

    assert (lines == ["x -> a"]) == starts
    assert warning in only_problem(summary).cause if warning else not summary.problems
