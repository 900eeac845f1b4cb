"""`run --simulate` with the real roles, on SQLite. tests/live has it on Kafka, and in several processes."""

import asyncio
import json
import subprocess
from contextlib import aclosing
from dataclasses import replace
from datetime import timedelta

import pytest

import topostream
from connectors.sqlite.store import SqliteStore
from streams.agents.state_reading import read_simulation, read_state
from streams.model import Policy
from streams.model.instants import SECOND, time_of
from tests.support.claim_workloads import claim_instants
from tests.support.command import COMMAND, EXAMPLES, HELLO
from tests.support.failures import failed
from tests.support.job_workloads import job_instants
from tests.support.jobs import gang, successor
from tests.support.logs import added, at, deleted, log_of, modified, stamp, until
from tests.support.moves import settings
from tests.support.objects import GPU, node, owned, pod, server
from tests.support.simulating import decisions_in, replayed, simulated, simulating
from tests.support.stack import environment
from tests.support.team_workloads import TeamLog
from tests.support.timed import timed_log
from tests.support.workloads import crowded_instants
from topostream import pipeline
from topostream.web.live_source import LiveSource

TEN_SECONDS, HOUR = timedelta(seconds=10), 3600
MOVES = settings(interval=TEN_SECONDS, cooldown=TEN_SECONDS)
EXAMPLE_LOGS = (
    "day.jsonl",
    "teams.jsonl",
    "dra.yaml",
    "fragmented.yaml",
    "limits.yaml",
    "node.yaml hello-gpu.yaml",
    "fabric.yaml gang.yaml busy.yaml",
    "fabric.yaml troubled.yaml gang.yaml",
)


def teams(seed):
    log = TeamLog(seed, length=22, calm=200)
    return log.instants, log.policy


def failures():
    instants = [added(0, *server("a", "gg"))]
    for turn in range(4):
        item = owned(pod(f"try-{turn}", {GPU: 1}), "job", "Job")
        instants += added(60 * turn + 1, item), modified(60 * turn + 30, failed(item, None) if turn else failed(item))
    return instants, {}


def half_bound():
    members = [owned(each, "job", "Job") for each in gang("job", 2, {GPU: 1})]
    start = added(0, *server("a", "g"), *server("b", "g"), *members)
    loss = deleted(10, *server("b", "g"), members[1]) + added(11, successor(members[1]))
    return [start, loss, until(HOUR)], {"gangs": {"evict_half_bound": True}}


# Each with a text that its decisions must have, or else the log would prove nothing.
FEATURES = {
    "gangs and preemption": (lambda: (job_instants(3, 25), {"hold_after": TEN_SECONDS}), '"preempt"'),
    "holds and limits": (lambda: (timed_log(3, 16, 0.2, 0.2, (0, 0, 5)), {"hold_after": 6 * TEN_SECONDS}), "is held"),
    "gang timeouts": (half_bound, '"half-bound"'),
    "teams": (lambda: teams(1), '"reclaim"'),
    "claims": (lambda: (claim_instants(1)[:20], {"hold_after": TEN_SECONDS}), '"claimUids"'),
    "moves": (lambda: (crowded_instants(1, 30), {"descheduler": MOVES}), '"dryRun":false'),
    "proposed moves": (lambda: (crowded_instants(2, 30), {"descheduler": MOVES | {"dry_run": True}}), '"dryRun":true'),
    "failed pods": (failures, '"finished"'),
}


def journal_replayed(folder):
    with pipeline.journal_of(SqliteStore(str(folder), "topostream"), None) as paths:
        return replayed(paths, None)


@pytest.mark.parametrize("names", EXAMPLE_LOGS)
def test_an_example_is_decided_as_in_a_replay(names, tmp_path):
    logs = [EXAMPLES / name for name in names.split()]
    policy = Policy(descheduler=MOVES) if names == "fragmented.yaml" else Policy()

    assert simulated(tmp_path, logs, policy) == replayed(logs, policy) != []


@pytest.mark.parametrize("feature", FEATURES)
def test_a_feature_is_decided_as_in_a_replay_and_its_journal_agrees(feature, tmp_path, write):
    make, sign = FEATURES[feature]
    instants, policy = make()
    logs, policy = [write(log_of(*instants))], Policy(**policy)

    assert simulated(tmp_path, logs, policy) == (expected := replayed(logs, policy))
    assert journal_replayed(tmp_path) == expected
    assert any(sign.encode() in each for each in expected)


def test_a_later_simulation_inherits_nothing(tmp_path, write):
    instants, policy = teams(1)
    first = [write(log_of(*instants), "teams")], Policy(**policy)
    second = [write(log_of(*crowded_instants(1, 15)), "moves")], Policy(descheduler=MOVES)

    for run in (first, second, first):
        assert simulated(tmp_path, *run) == replayed(*run) == journal_replayed(tmp_path)


@pytest.fixture
def long_wait(write):
    """`x` runs for 20 hours, and `y` has waited for the last two."""
    ticks = (until(hour * HOUR) for hour in range(21))
    x = pod("x", {GPU: 1}, activeDeadlineSeconds=24 * HOUR)
    return [write(log_of(added(0, *server("a", "g"), x), added(18 * HOUR, pod("y", {GPU: 1})), *ticks))]


def test_the_commands_use_the_simulated_time(long_wait, tmp_path):
    simulated(tmp_path, long_wait, Policy())

    def store():
        return SqliteStore(str(tmp_path), "topostream")

    assert pipeline.explain_live(store(), "y") == topostream.explain("y", long_wait)
    assert pipeline.explain_live(store(), "x") == replace(topostream.explain("x", long_wait), notes=())
    assert pipeline.present_state(store())[1] == time_of(at(20 * HOUR))
    with pipeline.journal_of(store(), None) as paths:
        assert topostream.usage(paths).gpu_hours == 20
    with pipeline.journal_of(store(), pipeline.time_ago(store(), timedelta(hours=3))) as paths:
        found = topostream.audit(paths)
    assert (found.start, found.end, found.bound_pods) == (stamp(12 * HOUR), stamp(20 * HOUR), 1)


def test_the_pages_clock_moves_between_instants(write, tmp_path):
    logs = [write(log_of(added(0, *server("a", "g"), pod("x", {GPU: 2})), until(300)))]

    async def watch():
        async with simulating(tmp_path, logs, Policy(), speed=1) as (store, _), aclosing(LiveSource(store)) as page:
            while not ((seen := await read_simulation(store)) and seen.cue.time > time_of(at(0))):
                await asyncio.sleep(0.05)
            await page.catch_up()
            return (page.at(None)[1] - time_of(at(0))) / SECOND, page.about()

    seconds, about = asyncio.run(watch())

    assert (0 < seconds < 300, about["simulated"]) == (True, True)


def test_the_page_lists_only_the_latest_simulations_decisions(tmp_path):
    simulated(tmp_path, HELLO, Policy())

    async def watch():
        async with simulating(tmp_path, HELLO, Policy()) as (store, ended), aclosing(LiveSource(store)) as page:
            await ended.wait()
            await page.catch_up()
            return list(page.decisions(None))

    assert len(asyncio.run(watch())) == 1


def test_a_new_policy_is_followed_after_the_end(tmp_path, write):
    low, high = pod("low", {GPU: 1}), pod("high", {GPU: 1}, priority=5)
    logs = [write(log_of(added(0, node("a", room={GPU: 1}), low), added(5, high)))]
    policies = [Policy(preemption=False)]

    async def change():
        async with simulating(tmp_path, logs, policies[0], load_policy=lambda: policies[-1]) as (store, ended):
            await ended.wait()
            policies.append(Policy())
            while not (await read_state(store)).state.victims:
                await asyncio.sleep(0.1)
            return [json.loads(each) for each in await decisions_in(store)]

    assert [each["time"] for each in asyncio.run(change()) if each["type"] == "evict"] == [stamp(5)]


def test_it_stops_cleanly_while_it_waits_for_standard_input():
    command = [*COMMAND, "run", "--simulate", "-", "--page", "off", "--listen", "0"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, env=environment(), text=True) as worker:
        next(line for line in worker.stderr if "allocation: waiting" in line)
        worker.terminate()

        assert worker.wait() == 0
