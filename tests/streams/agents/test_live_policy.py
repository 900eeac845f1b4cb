"""A running worker follows its policy file."""

import asyncio
import json
from functools import partial

import pytest

from connectors.logs.problems import InputError
from connectors.topics.messages import JOURNAL
from streams.agents.live_policy import POLL_SECONDS, LivePolicy
from streams.model.policy import DeschedulerPolicy, Policy
from tests.simulation.loop import Loop
from tests.support.objects import GPU, pod, running, server
from tests.support.pipeline import Pipeline
from topostream.policy_file import load_policy, reload_policy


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
            seen.append((live.current.packing, live.error))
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


def test_room_is_no_longer_held_for_the_pods_of_a_name_that_is_dropped():
    pipeline = Pipeline(scheduler_names=("topostream", "theirs"))
    pipeline.publish(
        "ADDED", *server("a", "gg"), running("old", gpus=[0]), pod("big", {GPU: 2}, schedulerName="theirs")
    )
    pipeline.run()
    pipeline.run(seconds=601)
    pipeline.publish("ADDED", pod("x", {GPU: 1}))
    assert pipeline.run() == ["x waits: too few free gpu devices"]

    pipeline.allocator.policy = Policy()

    assert pipeline.run() == ["x -> a gpu 1"]


@pytest.mark.parametrize(
    "place",
    [
        *(f"{field.alias}: VALUE" for field in Policy.model_fields.values()),
        *(f"descheduler: {{{field.alias}: VALUE}}" for field in DeschedulerPolicy.model_fields.values()),
        "descheduler: {priorityThreshold: {value: VALUE}}",
        "descheduler: {labelSelector: {matchLabels: {a: VALUE}}}",
        "descheduler: {labelSelector: {matchExpressions: [{key: a, operator: In, values: [VALUE]}]}}",
    ],
)
def test_an_extreme_value_is_refused_or_survives_the_journal(place, write):
    for value in (10**20, -(10**20), 2**63 - 1, "99999999d99999999d", "1000000d", ".inf", "[a]", "{}", "2026-01-01"):
        try:
            policy = load_policy(write(place.replace("VALUE", str(value))))
        except InputError:
            continue
        pipeline = Pipeline(**dict(policy))
        pipeline.publish("ADDED", *server("a", "g"), pod("x", {GPU: 2}, schedulerName=policy.scheduler_names[0]))
        assert len(pipeline.run()) == 1
        pipeline.restart(**dict(policy))
        assert (pipeline.allocator.warnings, pipeline.allocator.engine.policy) == ([], policy)


@pytest.mark.parametrize("label", ["pool=red", "'pool '", "a/b/c"])
def test_a_pool_label_that_no_node_could_have_is_refused(label, write):
    with pytest.raises(InputError, match="poolLabel: must be the key of a node label"):
        load_policy(write(f"poolLabel: {label}"))
