"""A quick batch of the simulation, and the proof that it can fail. `make simulate` runs many more seeds."""

import asyncio
import json
from datetime import timedelta
from itertools import filterfalse
from unittest.mock import patch

import pytest

from connectors.kubernetes.api import ApiError
from streams.agents.evictor import Evictor
from streams.agents.resource_claim_writer import CONDITIONS_SECONDS
from streams.model.instants import SECOND
from tests.simulation.api import DENIED
from tests.simulation.cluster import POOL, Cluster
from tests.simulation.loop import PROCESS
from tests.simulation.world import STORES, World, has_claims, simulate
from tests.support.claim_promises import claimed_parts
from tests.support.cluster_state import condition
from tests.support.live_claims import from_template
from tests.support.objects import GPU, pod
from tests.support.promises import node_of
from tests.support.sabotage import SABOTAGE


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("seed", range(20))
def test_the_promises_hold(seed, store):
    assert simulate(seed, store).counts["starts"] >= 2


@pytest.mark.parametrize(("seed", "store"), [(2, "kafka"), (3, "sqlite"), (4, "kafka")])
def test_a_seed_gives_the_same_run_each_time(seed, store):
    first, second = (simulate(seed, store).decisions for _ in range(2))

    assert first == second != []


@pytest.mark.parametrize(
    ("safeguard", "complaint"),
    [
        ("fence", "which is taken"),
        ("checkpoint", "ledger"),
        ("resync", "(and the cluster( as None|'s)|waits, though there is room)"),
    ],
)
def test_it_fails_without(safeguard, complaint):
    def run_until_it_fails():
        for seed in filterfalse(has_claims, range(200)):
            simulate(seed)

    with SABOTAGE[safeguard](), pytest.raises(AssertionError, match=rf"^seed \d+, .*{complaint}"):
        run_until_it_fails()


def test_it_fails_in_a_narrow_mix_without_restraint():
    """The usual mix seldom needs this safeguard, so here no pod ends and half of the actions call for it."""

    def run():
        for seed in filterfalse(has_claims, range(20)):
            seeds.append(seed)
            simulate(seed)

    seeds = []
    with patch.object(Cluster, "actions", lambda cluster: [cluster.squat, cluster.submit]):
        with SABOTAGE["restraint"](), pytest.raises(AssertionError, match="again and again"):
            run()
        assert simulate(seeds[-1]).counts["preemptions"]  # The rival may win every GPU, so no pod need be bound.


def test_held_room_stays_idle_without_the_budget():
    async def script(world):
        cluster = world.cluster
        for name in sorted(cluster.nodes.keys() - {"a"}):
            cluster.api.remove("nodes", name)
        pool = {key: value for key, value in cluster.nodes["a"]["metadata"]["labels"].items() if key == POOL}
        gpus = sum(each["type"] == "gpu" for each in cluster.devices["a"]["spec"]["devices"])
        world.policy = world._first_policy = world.policy.model_copy(update={"hold_after": timedelta(seconds=1)})
        world.start()
        for name, count in (("endless", 1), ("starving", gpus), ("small", 1)):
            cluster.api.put("pods", pod(name, {GPU: count}, nodeSelector=pool))
            await asyncio.sleep(3)

    with patch.object(World, "_misbehave", script):
        assert simulate(0).counts["binds"] == 2
        with SABOTAGE["budget"](), pytest.raises(AssertionError, match="while held room is idle"):
            simulate(0)


def submit(cluster, name, template, **options):
    pool = {key: value for key, value in cluster.nodes["a"]["metadata"]["labels"].items() if key == POOL}
    cluster.api.put("pods", pod(name, nodeSelector=pool, **from_template(template), **options))


async def a_rival_beside_each_pod(world):
    """The rivals take all GPUs at once, a little later each time, so that some come between a decision and its bind."""
    world.start()
    for number in range(8):
        await asyncio.sleep(2)
        submit(world.cluster, f"ours{number}", "gpu")
        await asyncio.sleep(0.001 + 0.002 * number)
        for _ in range(sum(len(each["spec"]["devices"]) for each in world.cluster.slices.values())):
            world.cluster.squat()
        await asyncio.sleep(2)
        for name in list(world.cluster.pods):
            world.cluster.api.remove("pods", name)


async def fill(world):
    world.start()
    for number in range(16):  # No cluster has more GPUs.
        submit(world.cluster, f"filler{number}", "gpu", priority=0)
    await asyncio.sleep(5)


async def a_denied_preemptor(world):
    await fill(world)
    submit(world.cluster, "x", "gpu", labels={DENIED: "always"}, priority=5)
    await asyncio.sleep(5)


async def a_denied_pod(world):
    world.start()
    submit(world.cluster, "x", "gpu", labels={DENIED: "always"})
    await asyncio.sleep(5)


@pytest.mark.parametrize(
    ("safeguard", "script", "complaint"),
    [
        ("claim-check", a_rival_beside_each_pod, "which is taken"),
        ("undo", a_denied_pod, "stays allocated for a pod that is gone or waits"),
        ("dry-run", a_denied_preemptor, "evicted in vain"),
    ],
)
def test_a_scripted_run_fails_without(safeguard, script, complaint):
    with patch.object(World, "_misbehave", script):
        assert simulate(2).counts["reserve"]
        with SABOTAGE[safeguard](), pytest.raises(AssertionError, match=complaint):
            simulate(2)


@pytest.mark.parametrize("store", STORES)
def test_a_binding_that_lands_after_its_decision_was_lost_is_void(store):
    """The Binding lands just after the next binder's own, which gives the same GPUs to a pod of higher priority."""

    async def script(world):
        cluster, api, call, held = world.cluster, world.cluster.api, world.cluster.api.call, []
        pool = {key: value for key, value in cluster.nodes["a"]["metadata"]["labels"].items() if key == POOL}
        gpus = sum(each["type"] == "gpu" for each in cluster.devices["a"]["spec"]["devices"])

        def create(name, priority):
            on_a = pool | {"kubernetes.io/hostname": "a"}
            api.put("pods", pod(name, {GPU: gpus}, nodeSelector=on_a, priority=priority))

        async def hang(method, path, body=None, **options):
            if path.endswith("/slow/binding") or (path.endswith("/slow/status") and "status" in body):
                held.append((method, path, body, set()))
                await asyncio.Event().wait()
            return await call(method, path, body, **options)

        world.start()
        create("slow", 0)
        with patch.object(api, "call", hang):
            await asyncio.sleep(3)
            world.kill(comes_back=False)
            world.topics.lose_all()
            create("urgent", 5)
            world.start()
            await asyncio.sleep(15)
            assert node_of(cluster.pods["urgent"])
            api._land_late(*held[0])
        world.terminate()

    with patch.object(World, "_misbehave", script):
        assert simulate(0, store).counts["binds"] == 1
        with SABOTAGE["supersede"](), pytest.raises(AssertionError, match=r"slow was bound to .*, which is taken"):
            simulate(0, store)


def test_a_report_that_is_always_refused_does_not_keep_later_decisions_from_expiring():
    async def script(world):
        api, call = world.cluster.api, world.cluster.api.call

        async def refuse(method, path, *arguments, **options):
            if path.endswith("/huge/status"):
                raise ApiError(422, "an admission policy denies it")
            return await call(method, path, *arguments, **options)

        world.start()
        with patch.object(api, "call", refuse), patch("streams.agents.binder._REPORT_PATIENCE", 20 * SECOND):
            api.put("pods", pod("huge", {GPU: 64}))
            await asyncio.sleep(15)
            assert not any(world.topics.committed.values())
            await asyncio.sleep(10)
            assert any(world.topics.committed.values())

    with patch.object(World, "_misbehave", script):
        assert simulate(0).counts["unschedulable"]


def test_the_next_binder_reports_on_every_victim_of_a_plan_that_was_cut_short():
    """A victim that nobody reports on would count as leaving, and keep its preemptor waiting for five minutes."""

    async def script(world):
        cluster = world.cluster
        await fill(world)
        with patch.object(Evictor, "try_bindings", lambda *_: asyncio.sleep(60)):
            submit(cluster, "urgent", "two", priority=5)
            await asyncio.sleep(3)
            world.kill()
        await asyncio.sleep(30)
        assert node_of(cluster.pods["urgent"])

    with patch.object(World, "_misbehave", script):
        assert simulate(2).counts["preemptions"] == 2


def test_a_device_that_is_never_attached_holds_up_no_other_bind_and_is_given_up():
    """It is here for the virtual clock, since the wait takes ten minutes."""

    async def script(world):
        cluster = world.cluster
        cluster.controller.driver_answers = False
        world.start()
        for name, template in (("first", "far"), ("slow", "far"), ("last", "gpu")):  # Only far-1 must be attached.
            submit(cluster, name, template)
            await asyncio.sleep(5)
        _, slow, last = cluster.pods.values()
        assert (node_of(slow), bool(node_of(last))) == (None, True)
        assert ("network", "far-1") in claimed_parts(cluster.claims.values())

        await asyncio.sleep(CONDITIONS_SECONDS - 20)
        for _ in range(200):
            await asyncio.sleep(0.1)
            if ("network", "far-1") not in claimed_parts(cluster.claims.values()):
                break
        assert ("network", "far-1") not in claimed_parts(cluster.claims.values())
        assert "far-1 did not report attached within 600 s" in condition(slow, "PodScheduled")["message"]
        cluster.controller.driver_answers = True

    with patch.object(World, "_misbehave", script), patch("streams.agents.binder._MOST_BINDS_OPEN", 1):
        assert simulate(2).counts["binds"] == 3


def test_a_standby_whose_watch_lags_binds_nothing_over_the_last_binders_pods():
    """The test writes the wrong reserve, as an engine that has lost its state would."""

    class Done(Exception):
        pass

    async def script(world):
        cluster, api, watch = world.cluster, world.cluster.api, world.cluster.api._watch
        pool = {key: value for key, value in cluster.nodes["a"]["metadata"]["labels"].items() if key == POOL}
        gpus = sum(each["type"] == "gpu" for each in cluster.devices["a"]["spec"]["devices"])
        on_a, flowing = pool | {"kubernetes.io/hostname": "a"}, asyncio.Event()

        async def stalling(plural, *arguments):
            async for line in watch(plural, *arguments):
                if plural == "pods" and PROCESS.get().name == "worker 1":
                    await flowing.wait()
                yield line

        with patch.object(api, "_watch", stalling):
            world.start()
            await asyncio.sleep(1)
            leader = next(iter(world.running))
            api.put("pods", pod("second", {GPU: gpus}, nodeSelector=on_a | {"later": "yes"}))
            world.start()
            await asyncio.sleep(1)
            api.put("pods", pod("first", {GPU: gpus}, nodeSelector=on_a))
            await asyncio.sleep(3)
            assert node_of(cluster.pods["first"])
            world.terminate(leader, comes_back=False)
            grant = next(each for each in world.decisions if each["type"] == "reserve")
            uid = cluster.pods["second"]["metadata"]["uid"]
            wrong = grant | {"id": "default/99", "pod": "default/second", "uid": uid}
            world.topics.append("decisions", 0, uid.encode(), json.dumps(wrong).encode())
            await asyncio.sleep(5)
            raise Done(node_of(cluster.pods["second"]))

    with patch.object(World, "_misbehave", script):
        with pytest.raises(Done) as refused:
            simulate(0)
        with SABOTAGE["watch-check"](), pytest.raises(Done) as bound:
            simulate(0)

    assert (bool(refused.value.args[0]), bound.value.args[0]) == (False, "a")


def test_a_standby_that_missed_the_loss_of_the_topics_publishes_the_whole_cluster():
    async def script(world):
        world.start()
        await asyncio.sleep(1)
        world.start()
        leader, _ = world.running
        await asyncio.sleep(10)

        world.terminate(leader, comes_back=False)
        world.topics.lose_all()
        world.topics.missing.clear()  # They are back before the standby looks.
        await asyncio.sleep(10)

        nodes = [key for table, _ in world.topics.states() for key in table if key.startswith("node/")]
        assert len(nodes) == len(world.cluster.nodes)

    with patch.object(World, "_misbehave", script):
        assert simulate(0).counts["starts"] == 2
