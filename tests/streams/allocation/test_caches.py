"""Caches and short cuts change no decision."""

from collections import Counter
from random import Random

import pytest

from streams.allocation import Diagnosis, Engine, check_room
from streams.allocation.cache import node_states
from streams.allocation.cycle import shape_placer
from streams.allocation.devices.allocator import DeviceAllocator
from streams.allocation.queue.hints import RoomHints
from streams.allocation.scoring import score_cache
from streams.model import Policy
from streams.model.koordinator.allocation import read_allocations
from streams.model.pod import read_pod
from streams.replay.replay import Replay
from tests.support.objects import (
    ALLOCATED,
    CORE,
    GPU,
    MEMORY,
    MODEL,
    PARTITION_POLICY,
    RATIO,
    RDMA,
    SAME_PCIE,
    SHARED,
    WELL_PLANNED,
    changed,
    container,
    device,
    event,
    hint,
    node,
    pod,
    running,
)
from tests.support.properties import decisions_of, policy_for, run
from tests.support.scenario import Cluster, record
from tests.support.workloads import random_instants

SEEDS = range(6)
GIB = 2**30


def varied_pod(rng, name):
    """Its amounts lie close together, and close to what is left on the nodes."""
    share, gpus = rng.choice([1, 24, 25, 26, 50, 74, 75]), rng.choice([1, 1, 2, 4])
    asked, annotations = rng.choice(
        [
            ({}, {}),
            ({GPU: gpus}, {}),
            ({GPU: gpus}, hint(gpu={"requiredTopologyScope": "PCIe"})),
            ({GPU: gpus, RDMA: 100}, SAME_PCIE),
            ({RATIO: share, CORE: rng.choice([share, 60])}, {}),
            ({SHARED: 2, RATIO: 2 * share}, {}),
            ({MEMORY: rng.choice([1, 4, 12, 20, 60]) * GIB + rng.choice([-1, 0, 1])}, {}),
        ]
    )
    asked |= {"cpu": f"{rng.choice([4000, 8000]) + rng.randrange(-3, 4)}m", "memory": rng.randint(1, 64) * GIB}
    spec = rng.choice([{}, {}, {"priority": 1}, {"nodeSelector": {MODEL: "H800"}}])
    item = pod(name, asked, annotations, **spec)
    return changed(item, "spec.containers.0.ports", [{"hostPort": 80}]) if rng.random() < 0.2 else item


def varied_instants(seed, length=120):
    """Overloaded, so that a backlog builds up, and long enough for the mix to be revised a few times."""
    rng, start, alive = Random(seed), [], []
    for number in range(8):
        name, labels = f"n{number}", {MODEL: rng.choice(["T4", "H800"]), PARTITION_POLICY: rng.choice(["Honor", ""])}
        room = {"cpu": rng.choice([16, 32]), "memory": "128Gi", "pods": rng.choice([3, 110]), GPU: 4, RATIO: 400}
        devices = device(name, rng.choice(["ggn ggn", "gg | gGn", "g"]), labels=rng.choice([{}, WELL_PLANNED]))
        devices = changed(devices, "spec.devices.0.resources", {CORE: 100, RATIO: 100, MEMORY: 16 * GIB})
        start += [node(name, labels=labels, room=room), *([devices] if number else [])]
    instants = [[event(item, "ADDED", 0) for item in start]]
    for second in range(1, length):
        ended = [alive.pop(rng.randrange(len(alive) // 2)) for _ in range(rng.randrange(4) * (len(alive) > 9))]
        alive += (new := [varied_pod(rng, f"p{second}-{index}") for index in range(rng.randint(1, 3))])
        if second % 40 == 20:
            new.append(pod(f"fences-{second}", {GPU: 1}, nodeName=f"n{rng.randrange(8)}"))
        changes = [(item, "DELETED") for item in ended] + [(item, "ADDED") for item in new]
        instants.append([event(item, event_type, second) for item, event_type in changes])
    return instants


@pytest.fixture(params=[varied_instants, random_instants])
def log(request):
    return request.param


@pytest.mark.parametrize("seed", SEEDS)
def test_an_engine_made_anew_at_each_instant_decides_the_same(log, seed):
    instants, policy, decisions = log(seed, length=50), policy_for(seed), []
    replay = Replay(policy, pytest.fail)
    for events in instants:
        replay.engine = Engine(policy, replay.engine.rows.all())
        decisions += (each for instant in replay.run([map(record, events)]) for each in instant.decisions)

    assert decisions == decisions_of(instants, policy)


@pytest.mark.parametrize("seed", SEEDS)
def test_caches_that_hold_one_entry_change_no_decision(log, seed, monkeypatch):
    expected = decisions_of(log(seed), policy_for(seed))
    monkeypatch.setattr(shape_placer, "_MOST_CACHES", 1)
    monkeypatch.setattr(score_cache, "_SLOTS_AT_ONCE", 3)

    assert decisions_of(log(seed), policy_for(seed)) == expected


def alike_instants(seed):
    """The nodes differ only in a label that some pods select, and pass through the same few states."""
    rng, alive = Random(seed), []
    nodes = ((node(f"n{n}", labels={MODEL: rng.choice(["T4", "A10"])}), device(f"n{n}", "ggn")) for n in range(12))
    instants = [[event(item, "ADDED", 0) for pair in nodes for item in pair]]
    for second in range(1, 150):
        asked = rng.choice([{GPU: 1}, {GPU: 1, RDMA: 100}, {RDMA: 50}, {GPU: 2}])
        alive.append(pod(f"p{second}", asked, **rng.choice([{}, {"nodeSelector": {MODEL: "A10"}}])))
        instants.append([event(alive[-1], "ADDED", second)])
        if len(alive) > 8:
            instants[-1].append(event(alive.pop(rng.randrange(8)), "DELETED", second))
    return instants


@pytest.mark.parametrize("most_states", [3, 4096])
@pytest.mark.parametrize("seed", range(3))
def test_scores_that_are_known_by_state_change_no_decision(seed, most_states, monkeypatch):
    monkeypatch.setattr(node_states, "_MOST_STATES", most_states)
    monkeypatch.setattr(node_states, "_SIGHTINGS_TO_RECUR", 10**9)
    expected = decisions_of(alike_instants(seed), Policy())
    monkeypatch.setattr(node_states, "_SIGHTINGS_TO_RECUR", 0)

    assert decisions_of(alike_instants(seed), Policy()) == expected


def test_a_node_that_returns_to_a_state_is_not_scored_again(monkeypatch):
    cluster, scored = Cluster(*(make(name) for name in "abcdef" for make in (node, device)), packing="binpack"), []
    score = score_cache.ScoreCache._score
    monkeypatch.setattr(score_cache.ScoreCache, "_score", lambda self, at: scored.append(len(at)) or score(self, at))
    for number in range(5):
        passing = pod(f"p{number}", {GPU: 1})
        assert cluster.add(passing) == [f"p{number} -> a gpu 0"]
        cluster.delete(passing)

    assert scored == [6, 1]  # all nodes at first, and then each state once


@pytest.mark.parametrize("seed", range(2))
def test_a_grant_counts_as_its_annotation_would(log, seed):
    states = (engine.state for engine, _ in run(log(seed, length=50), policy_for(seed)))
    grants = [info.grant for state in states for info in state.pods.values() if info.grant and info.grant.devices]

    assert grants
    assert [each.allocations for each in grants] == [read_allocations(each.devices) for each in grants]


@pytest.mark.parametrize("seed", SEEDS)
def test_trying_every_waiting_pod_gives_what_the_hints_do(seed, monkeypatch):
    expected = decisions_of(varied_instants(seed), policy_for(seed))
    monkeypatch.setattr(RoomHints, "__call__", lambda self, reached: self._buckets.first_after(reached))

    assert decisions_of(varied_instants(seed), policy_for(seed)) == expected
    told = Counter(each.uid for each in expected if each.type == "unschedulable")
    assert max(told.values()) > 1
    assert any(each.uid in told for each in expected if each.type == "reserve")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_arrays_give_each_node_the_verdict_of_its_own_search(seed):
    rng, devices, seen = Random(seed), DeviceAllocator(), set()
    for engine, _ in run(varied_instants(seed), policy_for(seed)):
        shape = read_pod(varied_pod(rng, "probe")).shape
        for info in engine.state.ledger.existing_nodes():
            found = engine.shape_placer.causes_on(shape, [name := info.name])
            if engine.shape_placer.matches(shape, name) and name not in engine.shape_placer.devices.wrongly_labelled:
                room, demand = info.room, shape.demand
                verdict = check_room(room, demand) or devices.filter(room.devices, demand.devices)
                seen.add(verdict if isinstance(verdict, str) else "fits")

                assert found == ({verdict} if isinstance(verdict, str) else None)

    assert seen >= {"fits", "insufficient cpu", "too few free gpu devices"}


@pytest.mark.parametrize("packing", ["fragmentation", "binpack", "spread"])
@pytest.mark.parametrize(("resource", "amount"), [("cpu", 64), ("memory", 512 * GIB), (MEMORY, 40 * GIB)])
def test_rounding_never_decides_whether_a_pod_fits(packing, resource, amount):
    def answer(asked):
        cluster = Cluster(node(), device("a", "g"), running("r", gpus=[0], share=50), packing=packing)
        return cluster.engine.try_pod(read_pod(pod("x", {resource: asked})))

    assert answer(amount).node == "a"
    assert isinstance(answer(amount + (0.001 if resource == "cpu" else 1)), Diagnosis)


@pytest.mark.parametrize("resource", ["cpu", "memory", GPU, MEMORY, RDMA])
def test_amounts_past_64_bits_wait_like_any_other(resource):
    most = 9 * 10 ** (15 if resource == "cpu" else 18)
    huge = pod("x", containers=[container({resource: most}, name) for name in "abc"])
    cluster = Cluster(node(room={"memory": 9 * 10**18}), device(), small := pod("small", {GPU: 1}), huge)

    assert [line.partition(":")[0] for line in cluster.opening] == ["small -> a gpu 0", "x waits"]
    assert cluster.delete(small) == ["small leaves a: deleted"]


@pytest.mark.parametrize(
    ("devices", "resident"),
    [
        (device("a", "gn"), running("r", gpus=[0])),
        (device("a", "gn"), pod("fences", {GPU: 1}, nodeName="a")),
        (device("a", "gn", labels=WELL_PLANNED), running("r", nics=[0])),
    ],
)
def test_an_ending_that_changes_nothing_has_no_waiting_pod_tried(devices, resident, monkeypatch):
    backlog = (pod(f"p{number}", {GPU: 1, RDMA: 100, "memory": GIB + number}, SAME_PCIE) for number in range(100))
    cluster, tried = Cluster(node(), devices, resident, small := pod("a", {"cpu": 1}), *backlog), []
    answer = cluster.engine.pod_placer.schedule
    monkeypatch.setattr(cluster.engine.pod_placer, "schedule", lambda pod: tried.append(pod.name) or answer(pod))

    assert (cluster.delete(small), tried) == (["a leaves a: deleted"], [])
    assert cluster.delete(resident)[0] == "p0 -> a gpu 0 rdma 0 (pcie)"
    assert tried[0] == "p0"


def test_an_allocation_nested_too_deep_to_be_cached_fences_its_node():
    resources = f'{{"{RATIO}":"10","x":{"[" * 300}{"]" * 300}}}'
    deep = pod("r", {RATIO: 10}, {ALLOCATED: f'{{"gpu":[{{"minor":0,"resources":{resources}}}]}}'}, nodeName="a")

    assert Cluster(node(), device(), deep, pod("x", {GPU: 1})).opening == ["x waits: gpu fenced"]
