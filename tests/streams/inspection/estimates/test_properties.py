"""A forecast is the engine's own future, and leaves the present alone."""

from random import Random

import pytest

from streams.inspection.estimates.forecast import forecast
from streams.model import Policy
from streams.model.instants import SECOND
from streams.replay.replay import Replay
from streams.replay.running_times import Runners, RunningTime
from tests.support.jobs import gang_settings
from tests.support.objects import server
from tests.support.scenario import record, record_at
from tests.support.teams import job, quota
from tests.support.timed import HOUR, timed_log


def busy_hour(seed):
    """Pods and gangs of three teams, which each run for just as long as they declare."""
    rng, second, times = Random(seed), 0, {}
    items = [each for name in "abc" for each in server(name, "gg gg")] + [quota("a", 0, 8)] * (seed % 2)
    records = [record_at(0, "ADDED", item) for item in items]
    for number in range(14):
        second, length, team = second + rng.randint(1, 200), rng.randint(300, HOUR), rng.choice("abc")
        gpus, members = rng.choice(((1, 1), (1, 1), (2, 1), (4, 1), (4, 2), (2, 3)))
        gang = gang_settings(members, name=f"g{number}") if members > 1 else None
        spec = {"activeDeadlineSeconds": length, "terminationGracePeriodSeconds": 0, "priority": rng.choice((0, 0, 1))}
        for member in range(members):
            item = job(team, f"j{number}-{member}", gpus, gang, **spec)
            records.append(record_at(second, "ADDED", item))
            times[item["metadata"]["uid"]] = RunningTime(length * SECOND, "Succeeded")
    return records, times, second


@pytest.mark.parametrize("seed", range(2))
def test_with_exact_limits_and_no_more_arrivals_each_pod_starts_just_when_and_where_it_was_expected_to(seed):
    records, times, last = busy_hour(seed)
    run = Replay(Policy(preemption=False, predict_run_times=False), pytest.fail, Runners(times))
    *_, now = (instant.time for instant in run.run([records]))

    expected = {uid: (each.start, each.node) for uid, each in forecast(run.engine, now).items()}

    later = run.run([[record_at(last, "TICK"), record_at(100 * HOUR, "TICK")]])
    reserves = (each for instant in later for each in instant.decisions if each.type == "reserve")
    assert {each.uid: (each.time, each.node) for each in reserves} == expected
    assert len(expected) > 5


@pytest.mark.parametrize("seed", range(2))
def test_estimating_changes_no_decision(seed):
    def decisions(estimates):
        run, made = Replay(Policy(teams={"fairShare": bool(seed)}), pytest.fail), []
        log = [record(each) for events in timed_log(seed, 25, 0.1, 0.4, (0, 0, 1)) for each in events]
        for number, instant in enumerate(run.run([log])):
            made += (each.to_json() for each in instant.decisions)
            if estimates is not None and number % 20 == 0:
                rows = run.engine.rows.all()
                estimates += forecast(run.engine, instant.time, most_work=1000).values()
                assert (run.engine.rows.all(), run.engine.state.changed_keys) == (rows, set())
        return made

    found = []
    assert decisions(found) == decisions(None)
    ranges = [(each.earliest, each.start, each.latest or each.start) for each in found if each.start]
    assert ranges
    assert all(list(each) == sorted(each) for each in ranges)
