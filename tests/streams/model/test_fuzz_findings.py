"""What the fuzzers found, each as a plain case."""

import codecs
import gzip
import json
from datetime import timedelta

import pytest
import yaml

from connectors.logs.reader import read_log
from streams.model.durations import read_duration
from streams.model.fields import Invalid
from streams.model.instants import SECOND, format_time, moment_of, read_time
from streams.model.quantity import amount
from tests.support.objects import GPU, event, json_lines, node, pod, replica, server

NODE, LAST = (yaml.safe_dump(item, explicit_start=True) for item in (node(), pod("last")))


@pytest.mark.parametrize(
    ("spelled", "millicores"), [("-0", 0), ("-0.0Gi", 0), (-0.0, 0), ("1e+003", 10**6), ("1e-120", 1), ("0e120", 0)]
)
def test_a_quantity_may_have_a_sign_and_a_long_exponent(spelled, millicores):
    assert amount("cpu", spelled) == millicores


@pytest.mark.parametrize(("spelled", "cause"), [("-0.01", "not a quantity"), ("1e120", "too large")])
def test_a_quantity_is_still_neither_negative_nor_huge(spelled, cause):
    with pytest.raises(Invalid, match=cause):
        amount("cpu", spelled)


@pytest.mark.parametrize(
    ("spelled", "duration"),
    [
        (".5h", timedelta(minutes=30)),
        ("1.s", timedelta(seconds=1)),
        ("500us", timedelta(microseconds=500)),
        ("500\N{MICRO SIGN}s", timedelta(microseconds=500)),
        ("1m1.234567891s", timedelta(seconds=61, microseconds=234_568)),
        ("1ns", timedelta(microseconds=1)),
        ("752870d26ms", timedelta(days=752_870, milliseconds=26)),
    ],
)
def test_a_duration_as_go_writes_it(spelled, duration):
    assert read_duration(spelled) == duration


def test_a_time_past_the_calendar_is_shown_as_its_end():
    late = read_time("9999-12-31T23:59:59Z", "time") + 30 * SECOND

    assert (format_time(late), moment_of(late).year) == ("9999-12-31T23:59:59.999999Z", 9999)


def test_a_preemption_in_the_last_second_of_the_calendar(replayed):
    urgent = event(pod("x", {GPU: 1}, priority=9)) | {"time": "9999-12-31T23:59:59Z"}
    lines, _ = replayed(json_lines(*server("a", "g"), replica("old", gpus=[0]), urgent), strict=True)

    assert "x -> a gpu 0" in lines


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "files",
    [(json_lines(node()), json_lines(pod("last"))), (NODE, LAST), (NODE + "---\n", LAST.removeprefix("---\n"))],
    ids=["json", "mark before ---", "mark after ---"],
)
def test_joined_files_each_with_its_byte_order_mark(files, encoding, replayed):
    assert replayed(b"".join(text.encode(encoding) for text in files), strict=True)[0] == ["last -> a"]


def test_a_gzip_member_that_ends_inside_the_byte_order_mark(replayed):
    data = codecs.BOM_UTF16_LE + (NODE + LAST).encode("utf-16-le")

    assert replayed(gzip.compress(data[:1]) + gzip.compress(data[1:]), strict=True)[0] == ["last -> a"]


@pytest.mark.parametrize("document", ["kind: !%c0%80 Pod", "[INFO] restarting", "- a note\nkind: Pod"])
def test_a_bad_document_costs_only_itself(document, replayed):
    lines, summary = replayed(f"{NODE}---\n{document}\n{LAST}")

    assert lines == ["last -> a"]
    assert "not valid YAML" in summary.problems[-1].cause


def test_a_quoted_merge_key_is_an_ordinary_key(write):
    (record,) = read_log(str(write("kind: Node\nmetadata: {labels: {'<<': a, <<: {b: c}}}")))

    assert record.item["metadata"]["labels"] == {"<<": "a", "b": "c"}


def test_a_directive_in_the_middle_of_a_long_line_is_text(write):
    start = "metadata: {name: "
    name = "x" * (2**14 - len(start)) + "%YAML 1.1"
    (record,) = read_log(str(write(f"{start}{name}}}\nkind: Node\n")))

    assert record.item["metadata"]["name"] == name


@pytest.mark.parametrize("bad", ["oops", "---"])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_bad_line_in_an_indented_log(position, bad, replayed):
    log = [f"  {json.dumps(each)}" for each in (node(), event(None, "TICK", 5), pod("last"))]
    log.insert(position, bad)
    lines, summary = replayed("\n".join(log))

    assert (lines, summary.end) == (["last -> a"], "2026-01-01T00:00:05Z")
    assert [problem.line for problem in summary.problems] == [position + 1]


def test_a_number_longer_than_the_first_window(replayed):
    dump = f'{{"size": 0.{"1" * 9000}, "kind": "List", "items": {json.dumps([node(), pod("last")])}}}'

    assert replayed(dump, strict=True)[0] == ["last -> a"]
