from random import Random

import pytest

from streams.steps.assignment import WorkerAssignment, assign

EIGHT = range(8)


def owners(assignments):
    return {partition: worker for worker, each in assignments.items() for partition in each.owned}


def test_a_worker_that_joins_stands_by_and_takes_no_lone_partition():
    before = assign(range(1), {"z": WorkerAssignment()}) | {"a": WorkerAssignment()}

    assert assign(range(1), before) == {"z": WorkerAssignment(owned={0}), "a": WorkerAssignment(standby={0})}


def test_a_partition_goes_to_its_standby():
    three = assign(range(1), {"a": WorkerAssignment(), "m": WorkerAssignment(owned={0}), "z": WorkerAssignment()})
    del three["m"]

    assert assign(range(1), three) == {"a": WorkerAssignment(standby={0}), "z": WorkerAssignment(owned={0})}


@pytest.mark.parametrize("leaver", "abc")
def test_only_the_partitions_of_a_worker_that_leaves_move(leaver):
    before = assign(EIGHT, dict.fromkeys("abc", WorkerAssignment()))

    after = assign(EIGHT, {worker: each for worker, each in before.items() if worker != leaver})

    assert {each for each in EIGHT if owners(before)[each] != owners(after)[each]} == before[leaver].owned


def test_any_number_of_pools_is_spread_evenly_whoever_comes_and_goes():
    rng, now = Random(0), {}
    for _ in range(200):
        now = assign(
            EIGHT, {each: now.get(each, WorkerAssignment()) for each in rng.sample("abcde", rng.randint(1, 5))}
        )

        assert assign(EIGHT, now) == now
        assert sorted(partition for each in now.values() for partition in each.owned) == list(EIGHT)
        assert sorted(partition for each in now.values() for partition in each.standby) == list(EIGHT) * (len(now) > 1)
        assert not any(each.owned & each.standby for each in now.values())
        for pools in EIGHT:
            counts = [len(each.owned & set(range(pools))) for each in now.values()]
            assert max(counts) - min(counts) <= 1
