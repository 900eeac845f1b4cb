"""A running worker follows its policy file."""

import asyncio
import json
from functools import partial

from connectors.kafka.messages import JOURNAL
from streams.agents.live_policy import POLL_SECONDS, LivePolicy
from streams.model.policy import Policy
from tests.objects import GPU, pod, running, server
from tests.pipeline import Pipeline
from tests.simulation.loop import Loop
from topostream.policy_file import reload_policy


def followed(write, *contents):
    """The packing in force and the fault, after each reading of a file that holds these in turn."""

    async def follow():
        live, seen = LivePolicy(Policy()), []
        following = asyncio.create_task(live.follow(partial(reload_policy, write("", "policy.yaml"))))
        await asyncio.sleep(POLL_SECONDS / 2)
        for content in contents:
            path = write(content or "", "policy.yaml")
            if content is None:
                path.unlink()
            await asyncio.sleep(POLL_SECONDS)
            seen.append((live.current.packing, live.fault))
        following.cancel()
        return seen

    with asyncio.Runner(loop_factory=Loop) as runner:
        return runner.run(follow())


def test_a_file_that_is_caught_half_written_is_not_taken(write):
    seen = followed(write, *2 * ["packing: spread"], "holdAfter: 1m", *2 * ["packing: binpack"])

    assert [packing for packing, _ in seen] == ["fragmentation", "spread", "spread", "spread", "binpack"]


def test_a_bad_or_missing_file_leaves_the_policy_as_it_was_and_says_why_once(write, caplog):
    seen = followed(write, *2 * ["packing: spread"], *3 * ["packng: binpack"], None, None, *2 * ["packing: spread"])

    assert {packing for packing, _ in seen[1:]} == {"spread"}
    assert "packng" in seen[4][1]
    assert "policy.yaml" in seen[6][1]
    assert seen[-1][1] == ""
    assert caplog.text.count("keeping the policy as it was") == 2


def test_a_file_that_is_emptied_does_not_bring_back_the_defaults(write):
    *_, (packing, fault) = followed(write, *2 * ["packing: spread"], *3 * [""])

    assert (packing, "it sets nothing" in fault) == ("spread", True)


def test_a_change_is_journalled_and_the_waiting_pods_are_tried_under_it():
    pipeline = Pipeline(preemption=False)
    pipeline.publish("ADDED", *server("a", "g"), running("low", gpus=[0]), pod("high", {GPU: 1}, priority=10))
    assert pipeline.run() == ["high waits: too few free gpu devices"]

    pipeline.allocator.policy = Policy(preemption=True)

    assert pipeline.allocator.next_step() == 0
    assert "low is preempted on a for high" in pipeline.run()
    entries = [json.loads(each.value) for each in pipeline.topics[JOURNAL]]
    assert [each["policy"]["preemption"] for each in entries if "policy" in each] == [False, True]
