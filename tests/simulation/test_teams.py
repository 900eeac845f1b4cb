"""The simulation's checks of teams can fail, and past use outlasts the workers."""

import asyncio
from unittest.mock import patch

import pytest

from tests.simulation.world import World, simulate
from tests.support.promises import node_of
from tests.support.sabotage import SABOTAGE

SEED = 4  # any that has teams and Devices


def submit(cluster, team, count):
    """Gives the names of the pods."""
    before = set(cluster.pods)
    for _ in range(count):
        cluster.submit_for(team)
    return sorted(cluster.pods.keys() - before)


async def start_with(world, **quotas):
    """Gives the number of GPUs."""
    world.cluster.start_over(quotas)
    world.start()
    await asyncio.sleep(2)
    return world.cluster.gpus()


async def a_team_at_its_limit(world):
    await start_with(world, c=(0, 1))
    submit(world.cluster, "c", 2)
    await asyncio.sleep(5)


async def a_borrower_and_an_owner(world):
    submit(world.cluster, "a", await start_with(world, c=(2, None)))
    await asyncio.sleep(5)
    submit(world.cluster, "c", 1)
    await asyncio.sleep(5)


@pytest.mark.parametrize(
    ("safeguard", "script", "count", "complaint"),
    [
        ("limits", a_team_at_its_limit, "waits at a limit", "takes c above its limit"),
        ("reclaim", a_borrower_and_an_owner, "of which reclaims", "does not reclaim"),
    ],
)
def test_a_scripted_run_fails_without(safeguard, script, count, complaint):
    with patch.object(World, "_misbehave", script):
        assert simulate(SEED).counts[count] == 1
        with (
            SABOTAGE[safeguard](),
            patch.multiple("tests.simulation.world", PATIENCE_SECONDS=30, PATIENCE_WITH_HOLDS=30),
            pytest.raises(AssertionError, match=complaint),
        ):
            simulate(SEED)


def test_a_team_that_has_borrowed_goes_last_after_a_crash():
    async def script(world):
        cluster = world.cluster
        gpus = await start_with(world)
        borrowed = submit(cluster, "c", gpus)
        await asyncio.sleep(60)
        for name in borrowed:
            cluster.api.remove("pods", name)
        first, *_ = submit(cluster, "-", gpus)
        await asyncio.sleep(2)
        world.kill()
        await asyncio.sleep(25)
        (older,) = submit(cluster, "c", 1)
        await asyncio.sleep(2)
        (newer,) = submit(cluster, "a", 1)
        await asyncio.sleep(2)
        cluster.api.remove("pods", first)
        await asyncio.sleep(2)
        assert (node_of(cluster.pods[older]), bool(node_of(cluster.pods[newer]))) == (None, True), "out of turn"

    with patch.object(World, "_misbehave", script):
        assert simulate(SEED).counts["starts"] == 2
        with SABOTAGE["past-use"](), pytest.raises(AssertionError, match="out of turn"):
            simulate(SEED)
