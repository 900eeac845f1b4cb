"""One round of the descheduler over 100,000 pods of which 1% match, with the cheap tests first and last.

usage: python -m benchmarks.match_first [PODS]
"""

import gc
import sys
import time
from collections.abc import Callable
from statistics import median

from streams.allocation import Engine
from streams.descheduler.draft import Draft
from streams.descheduler.match import candidate_of, match
from streams.descheduler.rounds import Round, plan_for, run_round
from streams.model.pod import read_pod
from streams.model.policy import Policy
from streams.topology.join import joined
from streams.topology.row import NodeRow
from tests.support import objects
from topostream.cli import collect_seldom

PODS_PER_NODE = 50
REPEATS = 5
NOW = 1_800_000_000_000_000
MOVABLE = {"tier": "batch"}
POLICY = {"strategies": ["defragment", "realign", "device-failed"], "labelSelector": {"matchLabels": MOVABLE}}


def cluster(pods: int) -> Engine:
    """Every node has up to three GPUs in use, and 8-GPU pods wait. On every other node, one pod matches."""
    engine = Engine(Policy.model_validate({"descheduler": POLICY}))
    for number in range(pods // PODS_PER_NODE):
        name = f"node-{number}"
        node, device = objects.server(name)
        engine.apply(joined(joined(NodeRow(name), node, False), device, False))
        for index in range(PODS_PER_NODE):
            gpus = range(1 + number % 3) if index == 0 else ()
            labels = MOVABLE if index == 0 and number % 2 else {"tier": "serving"}
            options = {"of": f"app-{index}-{number // 10}", "labels": labels, "namespace": f"team-{index}"}
            item = objects.replica(f"{name}-{index}", name, gpus=gpus, more={"cpu": "500m"}, **options)
            engine.apply(read_pod(item))
    for number in range(5):
        engine.apply(read_pod(objects.pod(f"big-{number}", {objects.GPU: 8})))
    while engine.busy:
        engine.tick(NOW)
    return engine


def filter_first(engine: Engine, now: int) -> Round:
    """The same filters, matching and strategies, but each pod is filtered before it is matched."""
    state = engine.state
    with Draft(engine, now) as draft:
        passed = []
        for resident in state.ledger.residents.values():
            if not draft.objection(candidate_of(resident, state)):
                passed.append(resident)
        return plan_for(match(passed, state, engine.policy.descheduler), draft)


def timed(order: Callable[[Engine, int], Round], engine: Engine) -> tuple[float, Round]:
    gc.collect()
    start = time.perf_counter()
    result = order(engine, NOW)
    return time.perf_counter() - start, result


def main(pods: int = 100_000) -> None:
    collect_seldom()
    engine = cluster(pods)
    runs = [(timed(run_round, engine), timed(filter_first, engine)) for _ in range(REPEATS)]
    (_, fast), (_, slow) = runs[0]
    if not fast.plans or any(result.plans != fast.plans for run in runs for _, result in run):
        sys.exit("the plans are not equal, or there are none")
    first, last = (median(run[side][0] for run in runs) for side in (0, 1))
    print(f"{pods:,} pods, {pods - fast.matches.rejected.total():,} match, {len(fast.plans)} equal plans")
    print(f"match first:  {first:.3f} s, {fast.filter_runs:,} pods filtered")
    print(f"filter first: {last:.3f} s, {slow.filter_runs:,} pods filtered")
    print(f"ratio: {last / first:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
