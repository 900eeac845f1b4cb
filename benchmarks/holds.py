"""What holds cost and gain when a gang wants a whole pool that is busy with small jobs."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from functools import partial
from math import inf
from statistics import fmean, median

import topostream
from benchmarks import logs
from topostream.cli import collect_seldom

SEEDS = range(1, 6)
CASES = {
    "a pod that never ends, jobs of 30 minutes": {"job_hours": 0.5, "blocker_hours": inf},
    "a pod that ends after 12 hours, jobs of 30 minutes": {"job_hours": 0.5, "blocker_hours": 12},
    "jobs of 30 minutes": {"job_hours": 0.5},
    "jobs of 4 hours": {"job_hours": 4},
}
POLICIES = {"no holds": {"hold_after": None}, "no budget": {"hold_budget_percent": 100}, "default": {}}


def run(case, settings, seed):
    """The GPU use while the gang waits, and for how many hours it waits."""
    events, starts = list(logs.crowded_pool(seed=seed, **case)), []
    arrival = next(second for second, _, item in events if item["metadata"]["name"] == "whole-0")

    def replay(some):
        with tempfile.NamedTemporaryFile() as file:
            logs.write(file.name, some)
            return topostream.replay(file.name, policy=topostream.Policy(**settings), on_decision=note)

    def note(decision):
        if decision.type == "reserve" and decision.gang:
            starts.append((datetime.fromisoformat(decision.time) - logs.START).total_seconds())

    summary = replay(events)
    if starts:
        summary = replay([each for each in events if each[0] < starts[0]])
    return summary.gpus.mean_percent, (starts[0] - arrival) / 3600 if starts else inf


def main():
    with ProcessPoolExecutor(initializer=collect_seldom) as pool:
        for name, case in CASES.items():
            print(name)
            for label, settings in POLICIES.items():
                uses, waits = zip(*pool.map(partial(run, case, settings), SEEDS), strict=True)
                wait = f"wait {median(waits):.1f} h, at most {max(waits):.1f} h"
                print(f"  {label:10} GPU use {fmean(uses):4.1f}%  {wait}", flush=True)


if __name__ == "__main__":
    main()
