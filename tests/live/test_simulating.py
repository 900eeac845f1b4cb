"""`run --simulate` as users run it. tests/streams/agents/test_simulator.py compares more logs with their replays."""

import json

import pytest

from tests.support.command import HELLO
from tests.support.logs import log_of
from tests.support.simulating import replayed
from tests.support.workloads import crowded_instants


@pytest.mark.only_on("kafka")
def test_roles_in_several_processes_share_the_clock(stack, write):
    log = write(log_of(*crowded_instants(1, 20)))
    policy = write("descheduler: {strategies: [defragment, realign], dryRun: false, minRuntime: 0}", "policy.yaml")
    expected = replayed([log], policy)
    common = "run", "--simulate", log, "--policy", policy

    stack.spawn(*common, "--role=allocation", "--role=descheduler")
    for _ in range(2):
        feeder = stack.spawn(*common, "--role=connectors", "--role=topology")
        feeder.says("the simulation has ended")
        assert feeder.terminate() == 0

    assert [value for _, value in stack.records("decisions")] == 2 * expected
    assert any(json.loads(each)["type"] == "evict" for each in expected)
    assert stack.command("record", "--out", journal := stack.folder / "journal").returncode == 0
    assert replayed([journal], None) == expected


def test_a_real_cluster_is_refused_the_topics_of_a_simulation(stack, kubeconfig):
    simulation = stack.spawn("run", *(f"--simulate={each}" for each in HELLO))
    simulation.says("the simulation has ended")
    assert simulation.terminate() == 0

    result = stack.command("run", "--kubeconfig", kubeconfig)

    assert (result.returncode, "hold a simulation" in result.stderr) == (2, True)
