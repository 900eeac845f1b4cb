"""Seeded fuzzing of our own parsers, each against an oracle. FUZZ_FACTOR multiplies the number of examples."""

import codecs
import gzip
import io
import json
import math
import os
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from fractions import Fraction
from itertools import islice
from random import Random

import orjson
import pytest
import yaml

import topostream
from connectors.logs import cursor, json_values, yaml_values
from connectors.logs.problems import InputError, Problem
from connectors.logs.reader import read_log
from connectors.logs.records import Record
from streams.allocation import Engine
from streams.model.durations import read_duration
from streams.model.fields import Invalid
from streams.model.instants import format_time, read_time
from streams.model.quantity import LARGEST, amount, format_amount
from streams.replay.replay import Replay
from tests.support import jobs
from tests.support import objects as o
from topostream.policy_file import load_policy

FACTOR = float(os.environ.get("FUZZ_FACTOR", "1"))


def fuzz(examples, check):
    """Each example has its own seed, so that a failure can be run alone."""
    for seed in range(math.ceil(examples * FACTOR)):
        try:
            check(Random(seed))
        except Exception as error:
            error.add_note(f"with Random({seed})")
            raise


def or_none(read, *arguments):
    try:
        return read(*arguments)
    except Invalid:
        return None


def damaged(rng, text, noises):
    for _ in range(rng.randint(1, 3)):
        start = rng.randint(0, len(text))
        text = text[:start] + rng.choice(noises) + text[start + rng.choice((0, 0, 1, 2, 30)) :]
    return text


def decimal(rng, longest):
    whole, part = ("".join(rng.choices("00123456789", k=rng.choice((1, 1, 2, 3, longest)))) for _ in range(2))
    return rng.choice((whole, whole, f"{whole}.", f".{part}", f"{whole}.{part}"))


SUFFIXES = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
SUFFIXES |= {letter.strip(): Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)}


def test_a_quantity_is_exact():
    def check(rng):
        number, power = rng.choice(("", "", "+", "-")) + decimal(rng, 19), rng.choice((0, 1, -3, 18, -120, 120))
        exponent = f"{rng.choice('eE')}{power:{rng.choice(('', '+', '+04'))}}", Fraction(10) ** power
        suffix, scale = rng.choice([*SUFFIXES.items(), *[exponent] * 5])
        resource, exact = rng.choice(("cpu", "memory", o.GPU)), Fraction(number) * scale
        rounded = math.ceil(exact * (1000 if resource == "cpu" else 1))
        valid = exact >= 0 and rounded <= LARGEST and (resource != o.GPU or exact == rounded)
        assert or_none(amount, resource, number + suffix) == (rounded if valid else None), number + suffix
        if valid:
            assert amount(resource, format_amount(resource, rounded)) == rounded
        assert 0 <= (or_none(amount, resource, damaged(rng, number + suffix, "-+.eEi_ \n\0²٣")) or 0) <= LARGEST

    fuzz(4000, check)


NANOSECONDS = {"ns": 1, "us": 10**3, "\N{MICRO SIGN}s": 10**3, "ms": 10**6}
NANOSECONDS |= {unit: seconds * 10**9 for unit, seconds in {"s": 1, "m": 60, "h": 3600, "d": 86400}.items()}


def test_a_duration_is_exact():
    def check(rng):
        parts = [(decimal(rng, 8), rng.choice(list(NANOSECONDS))) for _ in range(rng.randint(1, 2))]
        spelled, exact = "".join(map("".join, parts)), sum(Fraction(count) * NANOSECONDS[unit] for count, unit in parts)
        assert read_duration(spelled) == timedelta(microseconds=math.ceil(exact / 1000)), spelled
        assert (or_none(read_duration, damaged(rng, spelled, "-.e9 \nsdm٣")) or timedelta()) >= timedelta()

    fuzz(3000, check)


def test_a_time_is_exact_and_is_written_as_it_is_read():
    def check(rng):
        time = rng.randrange(-(6 * 10**16), 2 * 10**17) // (unit := rng.choice((1, 1000, 10**6))) * unit
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time)
        spelled = moment.astimezone(timezone(timedelta(minutes=rng.randint(-1439, 1439)))).isoformat(rng.choice("Tt "))
        assert read_time(spelled, "time") == read_time(format_time(time), "time") == time
        if (other := or_none(read_time, damaged(rng, spelled, [*"09-+:.,TZW \0٣", "", "9999"]), "time")) is not None:
            assert read_time(format_time(other), "time") == other

    fuzz(3000, check)


WORDS = ["", "a", "kind", "null", "~", "no", "1.10", "é\U0001f600", "a: b", "x\n---\ny\n", '"}]\\', "<<", "#", " a "]
WORDS += ["%YAML 1.1 " * 9, "--- " * 30, "a\ufeff\u2028b"]
NOISES = [*"{}[]\",:-&*!|>?'\\\n\t #%\0\x85\ufeffa1", "", "\n---\n", "\n...\n", "<<: ", "&a ", "*a", "\\ud800", "1e999"]
NOISES += [" !%c0%80 ", " !!set ", "\n%TAG ! a\n", "NaN", '"items":[', "\\U7fffffff"]


def any_value(rng, scalars, depth=3):
    shape = rng.randrange(4) if depth else 0
    if shape < 2:
        return rng.choice(scalars)
    members = [any_value(rng, scalars, depth - 1) for _ in range(rng.randrange(4))]
    members += members[: rng.randrange(2)]  # PyYAML writes the repeat as an alias.
    return members if shape == 2 else {rng.choice(WORDS): member for member in members}


def any_objects(rng, scalars):
    return [{"a": rng.choice(WORDS), "b": any_value(rng, scalars)} for _ in range(rng.randint(1, 4))]


def parsed(values, text):
    found = values(cursor.Cursor("text", io.StringIO(text)))
    return [each if isinstance(each, Problem) else each.value for each in islice(found, len(text) + 9)]


def as_json(text):
    """A whole number past 64 bits is read as a float."""
    return json.loads(text, parse_int=lambda digits: (int if -(2**63) <= int(digits) < 2**64 else float)(digits))


@pytest.fixture
def cut_anywhere(monkeypatch):
    def cut_anywhere(rng):
        monkeypatch.setattr(cursor, "_CHUNK", rng.randint(16, 90))
        monkeypatch.setattr(json_values, "_FIRST_WINDOW", rng.randint(1, 90))
        monkeypatch.setattr(yaml_values, "_CHUNK", rng.randint(12, 90))

    return cut_anywhere


def test_json_is_read_as_json_loads_reads_it_at_any_chunk_boundary(cut_anywhere):
    def check(rng):
        cut_anywhere(rng)
        items = any_objects(rng, [*WORDS, None, True, False, -1.5e-30, 2**63, 0])
        style = {"indent": rng.choice((None, 0, 4, "\t")), "ensure_ascii": rng.random() < 0.5}
        dump = {"size": 12345.5e30, "kind": "List", "items": items, "more": 123456}
        values = rng.choice((items, [items], [dump], [dict(sorted(dump.items()))]))
        text = rng.choice(("", "\n", " \n\n")).join(json.dumps(value, **style) for value in values)
        assert parsed(json_values.json_values, text) == items, text
        text = damaged(rng, json.dumps(items[0], **style), NOISES)
        with suppress(InputError):
            if len(found := parsed(json_values.json_values, text)) == 1 and isinstance(found[0], dict):
                assert orjson.loads(orjson.dumps(found[0])) == found[0]
                assert "items" in text or as_json(text.strip("\ufeff \t\n")) in (found[0], found), text

    fuzz(1500, check)


def test_yaml_is_read_as_pyyaml_reads_it_at_any_chunk_boundary(cut_anywhere):
    def check(rng):
        cut_anywhere(rng)
        items = any_objects(rng, [*WORDS, None])
        values = rng.choice((items, [items], [{"kind": "List", "items": items}]))
        style = {"default_flow_style": rng.choice((None, True, False)), "width": rng.choice((20, 9999))}
        style |= {key: rng.random() < 0.5 for key in ("allow_unicode", "explicit_start", "explicit_end")}
        text = yaml.dump_all(values, Dumper=yaml.CSafeDumper, version=rng.choice((None, (1, 1))), **style)
        assert list(yaml.load_all(text, yaml.CSafeLoader)) == values
        assert parsed(yaml_values.yaml_values, text) == items, text
        with suppress(InputError):
            for value in parsed(yaml_values.yaml_values, damaged(rng, text, NOISES)):
                assert isinstance(value, Problem) or orjson.loads(orjson.dumps(value)) == value

    fuzz(1000, check)


def contents(path):
    return [(each.type, each.item) if isinstance(each, Record) else each for each in read_log(str(path))]


FEW = [o.event(o.node("é")), o.event(None, "TICK", 1), o.event(o.pod("x", {o.GPU: 1}, o.VF)), o.pod("y")]


def spelled_as(form, value):
    return (
        json.dumps(value) + "\n" if form == "json" else yaml.dump(value, Dumper=yaml.CSafeDumper, explicit_start=True)
    )


def test_a_bad_line_or_document_loses_no_other(write):
    clean = contents(write(o.json_lines(*FEW)))

    def check(rng):
        form, indent = rng.choice(("json", "yaml")), rng.choice(("", "", " "))
        parts = [(indent if form == "json" else "") + spelled_as(form, each) for each in FEW]
        whole = spelled_as(form, o.event(o.running("bad", gpus=[0]))).removeprefix("---\n")
        cut, noises = rng.randrange(len(whole)), [noise for noise in NOISES if "items" not in noise]
        bad = rng.choice((whole[:cut], whole[cut:], damaged(rng, whole, noises), damaged(rng, "", noises), "[I] a"))
        bad = bad.replace("\n", "") if form == "json" else f"---\n{bad}"
        parts.insert(rng.randint(0, len(parts)), bad + "\n")
        try:
            found = contents(write("".join(parts)))
        except InputError:
            found = None
        # Only a broken list of objects may cost the file.
        if found or not re.search(r"^[^\"\n]*\[\s*(\{|$)|---\s+(- |\[)[^\]]*[:{]", bad):
            assert [each for each in found or () if each in clean] == clean, bad

    fuzz(1000, check)


def test_a_file_however_saved_reads_as_a_clean_one(write):
    clean = contents(write(o.json_lines(*FEW)))

    def check(rng):
        form, ending = rng.choice(("json", "yaml")), rng.choice(("\n", "\r\n", "\r", " \n"))
        encoding, mark = rng.choice(("utf-8", "utf-8", "utf-16-le", "utf-16-be")), codecs.BOM_UTF8.decode()
        mark = "" if encoding == "utf-8" and rng.random() < 0.5 else mark
        # With a mark before each part, it is several files that were joined.
        text = mark + rng.choice(("", mark)).join(spelled_as(form, each) for each in FEW)
        data = text.replace("\n", ending).encode(encoding)
        cut = rng.choice((1, 2, rng.randrange(len(data))))
        data = rng.choice((data, gzip.compress(data), gzip.compress(data[:cut]) + gzip.compress(data[cut:])))
        assert contents(write(data)) == clean
        with suppress(InputError):
            assert all(map(str, contents(write(data[:cut] + rng.randbytes(2) + data[cut + rng.randrange(9) :]))))

    fuzz(500, check)


def stories():
    """Small logs that between them have every kind and annotation, and that bind, preempt and evict."""
    table = {o.PARTITIONS: '{"2":[{"minors":[0,1],"allocationScore":1,"ringBusBandwidth":"1Gi"}]}'}
    hints = o.hint(rdma={"vfSelector": {}, "allocateStrategy": "RequestsAsCount"}, gpu={"selector": {}})
    spec = {o.PARTITION_SPEC: '{"allocatePolicy":"Restricted","ringBusBandwidth":"1Gi"}'}
    three = [o.container({"cpu": 1, "memory": "1Gi", o.GPU: 1, o.RDMA: 100}, name) for name in "abc"]
    settings = jobs.gathered(podCountMultiple=1) | jobs.gang_settings(waiting_time="9s", groups='["g"]')
    ephemeral = {"name": "e", "ephemeral": {"volumeClaimTemplate": {"spec": jobs.claim("e")["spec"]}}}
    typed = [o.changed(each, "metadata.uid", None) for each in (jobs.claim("t", "now"), jobs.volume("w", None, "now"))]
    old = o.replica("old", gpus=[0], nics=[0], kind="Job", labels={"app": "a"}, terminationGracePeriodSeconds=5)
    urgent = {"kind": "PriorityClass", "metadata": {"name": "c"}, "value": 9, "preemptionPolicy": None}
    rules = {"affinity": jobs.near(jobs.term("a")), "topologySpreadConstraints": [jobs.spread("a", jobs.HOST)]}
    yield o.server("a", "ggn gn", annotations=table), [o.pod("x", {o.GPU: 2, o.RDMA: 1}, hints | spec | o.SAME_PCIE)]
    yield [*o.server("a", "gn gn gn")], [o.pod("x", containers=three), o.pod("y", {o.MEMORY: "1Gi", o.SHARED: 1})]
    yield [*jobs.fabric("ab"), jobs.pod_group("g", 2)], jobs.gang("g", 2, settings=settings)
    yield jobs.fabric("a b"), [*jobs.gang("g", 3, settings=settings), *jobs.gang("h", 1, minimum=2, settings=settings)]
    yield (
        [o.node(), jobs.storage_class(), jobs.volume("v", "a"), jobs.volume("u"), jobs.claim("c"), *typed],
        [o.changed(o.pod("x", volumes=[*jobs.mounting("c"), ephemeral]), "metadata.uid", None)],
    )
    yield (
        [*o.server("a", "gn"), old, urgent, o.workload_object("Job", "old", {"failed": 0}, backoffLimit=3)],
        [o.pod("x", {o.GPU: 1}, priorityClassName="c"), o.budget("b", {"app": "a"}, maxUnavailable=1)],
    )
    yield (
        [*o.server("a", "ggn"), *o.server("b", "gg"), old, o.replica("r", "b", gpus=[0])],
        [o.pod("x", {o.GPU: 2}), o.pod("y", **rules), jobs.reservation("r", o.running("r", more={"cpu": 1}))],
    )


ODD = [None, True, False, 0, -1, 1, 1.5, 10**17, LARGEST, 2**64 - 1, 1e300, "", "a", "x", "old", "uid-x", "/", "\0"]
ODD += ["9e15", "7Ei", "9e18", "100", "0", "99999999d", "1ns", "Pod", "Node", "DELETED", "Failed", "null", "[[]]"]
ODD += ["9999-12-31T23:59:59Z", "0001-01-01T00:00:00Z", [], [None], [[]], {}, {"a": {}}]
KEYS = ["journal", "items", "type", "time", "uid", "nodeName", "status", "deletionTimestamp", "priority", "annotations"]


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


def mutate(rng, value):
    if not (every := list(slots(value))):
        return
    annotations = [(owner, key) for owner, key in every if str(owner[key]).startswith(('{"', '["'))]
    shallow = [(owner, key) for owner, key in every if key in ("time", "type", "name", "uid", "metadata", "spec")]
    owner, key = rng.choice(rng.choice((every, every, every, annotations or every, shallow or every)))
    odd, way = json.loads(json.dumps(rng.choice(ODD))), rng.randrange(8)
    if (isinstance(owner[key], str) and owner[key].startswith(('{"', '["'))) and way:
        mutate(rng, inner := json.loads(owner[key]))
        owner[key] = json.dumps(inner)
    elif way == 1:
        del owner[key]
    elif way == 2 and isinstance(owner, dict):
        owner[rng.choice(KEYS)] = odd
    elif way == 3:
        other, other_key = rng.choice(every)
        owner[key] = json.loads(json.dumps(other[other_key]))
    else:
        # Every field of that name at once finds sums that overflow.
        for each, name in [slot for slot in every if slot[1] == key] if way == 4 else [(owner, key)]:
            each[name] = odd


def test_any_objects_are_replayed_and_their_state_can_be_saved(write):
    policy, logs = load_policy("config/policies/deschedule.yaml"), []
    for cluster, work in stories():
        events = [o.event(each, second=0) for each in cluster] + [o.event(each, second=1) for each in work]
        events += o.event(work[0], "MODIFIED", 2), o.event(None, "TICK", 900), o.event(cluster[-1], "DELETED", 901)
        logs.append(json.dumps(events))
    first, last = o.json_lines(o.node("other")), o.json_lines(o.event(o.pod("last"), second=902))

    def check(rng):
        events = json.loads(rng.choice(logs))
        for _ in range(rng.randint(1, 3)):
            mutate(rng, events)
        path = write(first + o.json_lines(*(each for each in events if not isinstance(each, list))) + last)
        with suppress(InputError):  # `items` may have made a broken list.
            run = Replay(policy, lambda _: None)
            records = [each for each in read_log(str(path)) if isinstance(each, Record) and not each.entry]
            assert len(list(islice(run.run([records]), 2000))) < 2000, "timers ring without end"
            rows = orjson.loads(orjson.dumps(run.engine.rows.all()))
            restored = Engine(policy, rows)
            assert orjson.loads(orjson.dumps(restored.rows.all())) == rows
            assert all(restored.state.pods[uid].pod == entry.pod for uid, entry in run.engine.state.pods.items())
        decisions = []
        summary = topostream.replay(path, policy=policy, on_decision=decisions.append).to_dict()
        assert json.loads(json.dumps(summary, allow_nan=False))["problem_count"] == len(summary["problems"])
        assert "default/last" in [orjson.loads(each.to_json())["pod"] for each in decisions]

    fuzz(300, check)
