"""The promises about teams, over seeded logs. Set SEEDS for more, or run `python -m tests.support.team_runs`."""

import json
import os
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from streams.allocation import Engine
from streams.model.policy import Policy
from tests.support.properties import decisions_of, decisions_with_restarts
from tests.support.team_runs import check, instants_of
from tests.support.team_workloads import TeamLog

FIRST = int(os.environ.get("FIRST_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("SEEDS", "24")))
CASES = (
    "starts after a reclaim",
    "reclaims by a gang",
    "reclaims of a gang",
    "reclaims of a higher priority",
    "reclaims of a share",
    "reclaims of a claim",
    "reclaims across parents",
    "reclaims by a shrunk guarantee",
    "reclaims after the minimum runtime",
    "preemptions of a team with a guarantee",
    "turns by guarantee",
    "turns by priority and age",
    "waits for limit",
    "waits for ancestor's limit",
    "waits for model limit",
    "waits for unlent guarantee",
    "waits for non-preemptible",
    "waits for held quota",
    "waits with room held",
    "waits with quota held",
)


def test_the_promises_hold_and_each_case_comes_up():
    counts = sum(map(check, SEEDS), Counter())

    assert [each for each in CASES if not counts[each]] == []


def short_log(seed):
    log = TeamLog(seed, length=22, calm=200)
    return log.instants, Policy(**log.policy)


@pytest.mark.parametrize("seed", SEEDS[::8])
def test_an_engine_restored_at_any_point_decides_as_one_that_never_stopped(seed):
    assert decisions_with_restarts(*short_log(seed)) == decisions_of(*short_log(seed))


@pytest.mark.parametrize("seed", SEEDS[1::6])
def test_the_order_within_an_instant_changes_nothing(seed):
    (instants, policy), rng = short_log(seed), Random(seed)

    assert decisions_of([rng.sample(each, len(each)) for each in instants], policy) == decisions_of(instants, policy)


@pytest.mark.parametrize("seed", SEEDS[2::6])
def test_the_running_totals_equal_a_recount(seed):
    def totals(engine):
        engine.state.teams.refresh()
        names = "guarantee", "used", "staying", "promised", "starving", "idle_below"
        teams = engine.state.teams.tree.teams.items()
        return {
            (key, name, *pair)
            for key, team in teams
            for name in names
            for pair in getattr(team, name).items()
            if pair[1]
        }

    seen = set()
    for engine, *_ in instants_of(TeamLog(seed, calm=0)):
        found = totals(engine)
        assert found == totals(Engine(engine.policy, json.loads(json.dumps(engine.rows.all()))))
        seen |= found

    assert any(name == "used" for _, name, *_ in seen)


def test_neither_hashes_nor_addresses_change_a_decision():
    """Teams and lanes hash by their address, which another allocator changes."""
    program = f"""
from tests.support.team_runs import TeamLog, instants_of
for seed in {SEEDS[3::8]}:
    for *_, decisions in instants_of(TeamLog(seed, calm=0)):
        print(*(each.to_json() for each in decisions))
"""
    settings = {"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "PYTHONMALLOC": "malloc"}
    first, second = (
        subprocess.run([sys.executable, "-c", program], env=os.environ | each, capture_output=True, check=True).stdout
        for each in settings
    )

    assert first == second
    assert b'"reclaim"' in first
