"""What an event and the longest tick cost in each strain case, against plain churn and a full tick of ordinary pods.

usage: python -m benchmarks.strain [CASE]...
"""

import gc
import sys
import time
from typing import NamedTuple

from benchmarks import logs
from streams.allocation import Engine
from streams.model import Policy
from streams.replay.replay import Replay
from tests.support import strain
from tests.support.objects import pod
from tests.support.scenario import record_at
from topostream.cli import collect_seldom

# Each with its arguments, and those that give ten times the backlog.
CASES = {
    "preempt-burst": (strain.preempt_burst, (100, 250), (1000, 2500)),
    "slow-victims": (strain.slow_victims, (100, 250), (1000, 2500)),
    "preempt-gang": (strain.preempt_gang, (1000, 25), (1000, 250)),
    "waiting-gangs": (strain.waiting_gangs, (200,), (2000,)),
    "gangs-of-teams": (strain.gangs_of_teams, (200,), (2000,)),
    "distinct-bytes": (strain.distinct_bytes, (2000,), (20_000,)),
    "distinct-selectors": (strain.distinct_selectors, (1000,), (10_000,)),
    "label-churn": (strain.label_churn, (2000,), (20_000,)),
    "waiting-affinity": (strain.waiting_affinity, (2000,), (20_000,)),
    "large-gang": (strain.large_gang, (2000,), (20_000,)),
    "stuck-hold": (strain.stuck_hold, (5,), (50,)),
    "teams": (logs.teams, ("elastic", 64, 2)),
}


class Cost(NamedTuple):
    """In seconds of CPU time."""

    mean_event: float  # with the explanation of each pod that is left waiting
    straining_event: float | None  # of those that come once the backlog is there
    longest_tick: float


class TimedEngine(Engine):
    longest_tick = 0.0

    def tick(self, now):
        started = time.process_time()
        decisions = super().tick(now)
        self.longest_tick = max(self.longest_tick, time.process_time() - started)
        return decisions


def measure(events):
    records = [record_at(*event) for event in events]
    replay, instants = Replay(Policy(), sys.exit), []
    replay.engine = engine = TimedEngine(replay.engine.policy)
    gc.collect()  # the garbage of the last case
    started = before = time.process_time()
    for instant in replay.run([records]):
        # It is kept, or freeing the backlog's decisions would count against the next event.
        instants.append((instant, (after := time.process_time()) - before))
        before = after
    for _ in engine.diagnose_waiting():
        pass
    mean = (time.process_time() - started) / len(records)
    late = [each for each in instants if each[0].time - instants[0][0].time >= strain.STEADY_FROM * 10**6]
    count = sum(instant.events for instant, _ in late)
    return Cost(mean, sum(spent for _, spent in late) / count if count > 1 else None, engine.longest_tick)


def ordinary_pods():
    yield from strain.added(0, strain.servers(1000))
    yield from strain.added(1, (pod(f"pod-{number}", strain.gpus(1)) for number in range(500)))


def main(names):
    collect_seldom()
    event, tick = measure(logs.churn()).mean_event, measure(ordinary_pods()).longest_tick
    print(f"An event of plain churn takes {event * 1e6:.0f} µs, and a full tick of ordinary pods {tick * 1e3:.0f} ms.")
    print(f"{'In multiples of those':36}{'mean event':>12}{'straining event':>17}{'longest tick':>14}")
    for name in names or CASES:
        make, *sizes = CASES[name]
        for arguments in sizes:
            cost, title = measure(make(*arguments)), " ".join(map(str, (name, *arguments)))
            straining = f"{cost.straining_event / event:.2f}" if cost.straining_event else "-"
            mean, longest = cost.mean_event / event, cost.longest_tick / tick
            print(f"{title:36}{mean:12.2f}{straining:>17}{longest:14.2f}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
