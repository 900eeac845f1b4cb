"""The two promises to users: what a release stored still opens, and what it offered to programs is still there.

Each folder under releases/ was written by that release. If one of these tests fails, fix the code and not the folder.
"""

import json
from pathlib import Path

import pytest

import topostream
from connectors.topics.messages import DECISIONS, JOURNAL, PROPOSALS, STATE, TOPOLOGY, Incoming
from streams.binding.orders import read_order
from streams.descheduler.proposal import read_proposal
from streams.model.instants import SECOND
from streams.topology.row import NodeRow
from tests.compatibility import surface
from tests.compatibility.busy_cluster import POLICY, go_on
from tests.support.pipeline import Pipeline
from tests.support.scenario import transcript


@pytest.fixture(params=sorted((Path(__file__).parent / "releases").iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def values_on(topic, release, partition):
    records = (each for each in lines_of(release / "topics.jsonl") if each["partition"] == partition)
    return {each["key"]: each["value"] for each in records if each["topic"] == topic}


def taken_over(release, partition):
    """Today's agents, started on the topics that the release left in this partition."""
    pipeline = Pipeline(synced=False)
    for record in lines_of(release / "topics.jsonl"):
        if record["partition"] == partition:
            value = None if record["value"] is None else json.dumps(record["value"], separators=(",", ":")).encode()
            pipeline.topics[record["topic"]].append(Incoming(**record | {"value": value}))
            pipeline.ends[record["topic"]] = record["offset"] + 1
    checkpoint = values_on(STATE, release, partition)["checkpoint"]
    pipeline.ends[DECISIONS], pipeline.now = checkpoint["decisions_end"], checkpoint["time"] + SECOND
    pipeline.ends[JOURNAL] = sum(each["partition"] == partition for each in lines_of(release / "journal.jsonl"))
    pipeline.restart(**POLICY)
    return pipeline


def as_in(old, new):
    """`new`, without the keys that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_in(old[key], value) for key, value in new.items() if key in old}
    return new


def actions(decisions):
    """A later release may word a wait differently, but these follow from the recorded input."""
    return sorted(transcript(each) for each in decisions if each.type != "unschedulable")


def test_the_stored_state_has_every_table_and_every_purpose_of_a_hold(release):
    rows = values_on(STATE, release, 0) | values_on(STATE, release, 1)

    assert {key.partition("/")[0] for key in rows} >= {
        *("checkpoint", "policy", "engine", "rounds", "mix", "kind", "node", "pod", "object"),
        *("undo", "hold", "earmark", "shield", "gang", "eviction"),
    }
    assert {row.get("purpose") for row in rows.values()} >= {"preempt", "starving", "repair"}


@pytest.mark.parametrize("partition", [0, 1])
def test_the_state_opens_whole(release, partition):
    stored, allocator = values_on(STATE, release, partition), taken_over(release, partition).allocator
    policy = allocator.engine.policy.model_dump(mode="json", by_alias=True)
    agents_rows = {"checkpoint": allocator.checkpoint.to_dict(), "policy": {"policy": policy}}

    assert allocator.warnings == []
    assert as_in(stored, json.loads(json.dumps(allocator.engine.rows.all() | agents_rows))) == stored


def test_the_engine_goes_on_from_the_state_without_a_rebuild(release):
    pipelines = [taken_over(release, partition) for partition in (0, 1)]
    made = [each.ends[DECISIONS] for each in pipelines]

    assert go_on(*pipelines) == json.loads((release / "going-on.json").read_text())
    assert [each.decisions()[0].id for each in pipelines] == [f"default/{made[0] + 1}", f"red/{made[1] + 1}"]
    assert not any(b'"afresh"' in entry for each in pipelines for entry in each.journal())


@pytest.mark.parametrize("partition", [0, 1])
def test_topology_rows_open_whole_and_are_not_written_again(release, partition):
    rows = {key: row for key, row in values_on(TOPOLOGY, release, partition).items() if not key.startswith("/")}
    pipeline = taken_over(release, partition)
    pipeline.run()

    assert rows
    assert {name: {"v": 1} | NodeRow.from_dict(row).to_dict() for name, row in rows.items()} == rows
    assert [each.key for each in pipeline.topics[TOPOLOGY] if each.key in rows] == list(rows)


def test_decisions_open_whole(release):
    lines = (release / "decisions.jsonl").read_bytes().splitlines()
    decisions = [read_order(line).decision for line in lines]

    assert {each.type for each in decisions} == {"reserve", "unreserve", "unschedulable", "evict"}
    assert [each.to_json() for each in decisions] == lines


def test_a_proposal_opens_whole(release):
    (stored,) = values_on(PROPOSALS, release, 0).values()

    assert as_in(stored, read_proposal(stored).to_dict()) == stored


def test_the_journal_replays(release):
    stored = map(topostream.Decision.from_json, (release / "decisions.jsonl").read_bytes().splitlines())
    replayed = []
    topostream.replay(release / "journal.jsonl", strict=True, on_decision=replayed.append)

    assert actions(replayed) == actions(stored)


def test_the_journal_replays_from_a_snapshot_of_the_state(release, write):
    entries = [each for each in lines_of(release / "journal.jsonl") if each["partition"] == 1]
    last = max(index for index, each in enumerate(entries) if each["type"] == "SNAPSHOT")
    replayed = []
    tail = "".join(json.dumps(each) + "\n" for each in entries[last:])
    topostream.replay(write(tail), strict=True, on_decision=replayed.append)

    assert entries[last]["rows"]
    assert actions(replayed) == ["job-1 leaves d: bind-failed"]


def test_policies_mean_the_same(release):
    paths = sorted((release / "policies").glob("*.yaml"))
    loaded = [topostream.load_policy(path).model_dump(mode="json", by_alias=True, exclude_unset=True) for path in paths]

    assert paths
    assert loaded == [json.loads(path.with_suffix(".json").read_text()) for path in paths]


@pytest.mark.parametrize("part", surface.PARTS)
def test_nothing_that_programs_rely_on_is_gone(release, part, tmp_path):
    released = json.loads((release / "surface.json").read_text())[part]

    assert released
    assert sorted(set(released) - set(surface.PARTS[part](tmp_path))) == []
