"""What an event costs with 1,000 teams and 10,000 waiting pods, against the same cluster with its quotas ignored."""

import sys
import time
from collections import Counter
from random import Random
from statistics import median
from typing import NamedTuple

from streams.model import Policy
from streams.replay.replay import Replay
from tests.support.objects import GPU, JOINT, RDMA, server
from tests.support.scenario import record_at
from tests.support.teams import job, quota
from topostream.cli import collect_seldom

TEAMS, NODES, WAITING, ENDS = 1000, 500, 10_000, 1500
SEEDS = 1, 2, 3


class Case(NamedTuple):
    least: int = 2  # each team's min; 4 would promise the whole cluster
    most: int = 8 * NODES
    departments: int = 0
    distinct: bool = False
    priorities: int = 1


CASES = {
    "half of the GPUs guaranteed": Case(),
    "all of them guaranteed": Case(least=4),
    "limits of 8 GPUs": Case(most=8),
    "in 20 departments": Case(departments=20),
    "three priorities": Case(priorities=3),
    "every pod distinct": Case(distinct=True),
}


def quotas(case):
    parents = [f"department-{index}" for index in range(case.departments)]
    yield from (quota(name, 0, 8 * NODES) for name in parents)
    for index in range(TEAMS):
        yield quota(f"team-{index}", case.least, case.most, parent=parents[index % len(parents)] if parents else None)


def new_pod(case, rng, number):
    (gpus,) = rng.choices((1, 2, 4, 8), (60, 16, 14, 10))
    # CPUs never run short. If they did, the whole queue would be told of that once, in either run, and swamp the rest.
    asked = {GPU: gpus, RDMA: 100 * gpus, "cpu": f"{1000 * gpus + (number % 1999 if case.distinct else 0)}m"}
    team = f"team-{rng.randrange(TEAMS)}"
    return job(team, f"job-{number}", asked, JOINT, kind="Job", priority=rng.randrange(case.priorities))


def measure(case, seed, has_teams, ends=ENDS):
    """Every second a running pod ends or a new one arrives. Returns the CPU time of one, and the decisions."""
    rng, decided = Random(seed), Counter()
    replay = Replay(Policy(teams={"read_quotas": has_teams}), sys.exit)
    state, pods = replay.engine.state, {}

    def play(second, *changes):
        records = [record_at(second - 1, "TICK"), *(record_at(second, *change) for change in changes)]
        started = time.process_time()
        decisions = [each for instant in replay.run([records]) for each in instant.decisions]
        spent = time.process_time() - started
        decided.update(each.reason if each.type == "evict" else each.type for each in decisions)
        return spent

    def arrival():
        item = new_pod(case, rng, len(pods))
        pods[item["metadata"]["name"]] = item
        return "ADDED", item

    nodes = (item for index in range(NODES) for item in server(f"node-{index:03}"))
    play(1, *(("ADDED", item) for item in (*nodes, *quotas(case))))
    while len(state.queue) < WAITING:
        play(2, *(arrival() for _ in range(max(50, WAITING - len(state.queue)))))
    play(900, arrival())
    decided.clear()

    spent = 0.0
    for second in range(901, 901 + 2 * ends, 2):
        running = [info.pod.name for info in state.pods.values() if info.grant and info.pod.uid not in state.victims]
        spent += play(second, ("DELETED", pods[rng.choice(running)])) + play(second + 1, arrival())
    return spent / (2 * ends), decided


def main():
    collect_seldom()
    for name, case in CASES.items():
        runs = [[measure(case, seed, has_teams) for has_teams in (False, True)] for seed in SEEDS]
        ratios = [with_teams[0] / without[0] for without, with_teams in runs]
        without, with_teams = (median(run[index][0] for run in runs) * 1e6 for index in range(2))
        evictions = [
            sum(run[index][1]["preempt"] + run[index][1]["reclaim"] for run in runs) // len(runs) for index in range(2)
        ]
        print(
            f"{name:28} {without:5.0f} µs without teams, {with_teams:5.0f} µs with: {median(ratios):.2f} times"
            f" ({min(ratios):.2f} to {max(ratios):.2f}); evictions {evictions[0]} and {evictions[1]}",
            flush=True,
        )


if __name__ == "__main__":
    main()
