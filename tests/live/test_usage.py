"""Use by team, from the journal of a running pipeline."""

import json
from datetime import datetime

import pytest

from tests.support.cluster_state import bound
from tests.support.objects import GPU, pod, server


def test_the_journal_gives_the_time_from_reserve_to_end(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"), pod("x", {GPU: 2}))
    stack.run(kubeconfig)
    bound(kube, "x")
    kube.delete("Pod", "x")
    stack.decides("x leaves a: deleted")
    reserve, unreserve = (each.time for each in stack.decisions())
    seconds = (datetime.fromisoformat(unreserve) - datetime.fromisoformat(reserve)).total_seconds()

    for period in (["--since", "1h"], ["--from", reserve]):
        (team,) = json.loads(stack.command("usage", *period, "--json").stdout)["teams"]

        assert (team["name"], team["pods"], team["gpus_end"]) == ("default", 1, 0)
        assert team["gpu_hours"] == pytest.approx(2 * seconds / 3600, abs=1e-6)
