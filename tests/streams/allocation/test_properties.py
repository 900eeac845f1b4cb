"""The promises, over seeded random logs."""

import os
import subprocess
import sys
from collections import Counter
from random import Random

import pytest

from streams.allocation import Diagnosis
from tests.support.objects import json_lines
from tests.support.properties import CAPACITY, claims, decisions_of, decisions_with_restarts, policy_for, run
from tests.support.workloads import random_instants

SEEDS = range(21)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_device_is_overcommitted_and_each_reserve_is_undone_at_most_once(seed):
    held, reserved = Counter(), {}
    decisions = decisions_of(random_instants(seed), policy_for(seed))
    for decision in decisions:
        if decision.type == "reserve":
            assert reserved.setdefault(decision.uid, decision) is decision
            for key, taken in claims(decision):
                held[key] += taken
                assert held[key] <= CAPACITY.get(key[-1], 1), decision
        elif decision.type == "unreserve":
            original = reserved.pop(decision.uid)
            assert (decision.node, decision.devices) == (original.node, original.devices)
            held.subtract(dict(claims(decision)))

    assert {decision.type for decision in decisions} >= {"reserve", "unreserve", "unschedulable"}
    assert [decision.id for decision in decisions] == [f"default/{n + 1}" for n in range(len(decisions))]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pod_that_fits_is_left_waiting(seed):
    checked = 0
    for engine, _ in run(random_instants(seed), policy_for(seed)):
        for waiting in engine.state.queue.pods():
            refusal = engine.try_pod(waiting)
            assert isinstance(refusal, Diagnosis)
            assert sum(refusal.rejections.values()) == len(list(engine.state.ledger.existing_nodes()))
            checked += 1

    assert checked


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_within_an_instant_changes_nothing(seed):
    instants, rng = random_instants(seed), Random(seed)
    shuffled = [rng.sample(events, len(events)) for events in instants]

    assert decisions_of(shuffled, policy_for(seed)) == decisions_of(instants, policy_for(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_well_planned_label_changes_no_decision(seed):
    labelled, plain = (random_instants(seed, well_planned=label) for label in (True, False))

    assert decisions_of(labelled, policy_for(seed)) == decisions_of(plain, policy_for(seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_engine_restored_at_any_point_decides_as_one_that_never_stopped(seed):
    policy, instants = policy_for(seed), random_instants(seed, length=25)

    assert decisions_with_restarts(instants, policy) == decisions_of(instants, policy)


def test_pythonhashseed_changes_nothing(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text(json_lines(*(each for events in random_instants(1, length=300) for each in events)))
    outputs = set()
    for hash_seed in "1", "2", "3":
        command = [sys.executable, "-m", "topostream", "replay", log, "--json", "--out", "-"]
        result = subprocess.run(
            command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, capture_output=True, check=True
        )
        outputs.add((result.stdout, result.stderr))

    assert len(outputs) == 1
    assert result.stdout.count(b'"reserve"') > 100
