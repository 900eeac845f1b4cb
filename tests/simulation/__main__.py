"""Runs the simulation for a range of seeds, or for one with its log.

usage: python -m tests.simulation FIRST [COUNT [PROCESSES [STEP]]]

A FIRST of 2 and a STEP of 4 give only the seeds that have resource claims, 1 and 3 those that have teams, and 3 and 5
those whose pods declare time limits.
"""

import asyncio
import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.loop import PROCESS
from tests.simulation.world import simulate
from topostream.cli import collect_seldom


def outcome(seed):
    try:
        world = simulate(seed)
    except AssertionError as error:
        print(error, flush=True)
        return Counter(failures=1)
    return Counter({name: count for name, count in world.counts.items() if "/" not in name})


def _stamp(record):
    record.msg = f"{asyncio.get_running_loop().time():7.3f} {getattr(PROCESS.get(), 'name', ''):9} {record.msg}"
    return True


def main(first, count=0, processes=None, step=1):
    logging.basicConfig(level=logging.CRITICAL if count else logging.INFO, format="%(message)s")
    logging.getLogger().handlers[0].addFilter(_stamp)
    if not count:
        simulate(first)
        return 0
    with ProcessPoolExecutor(processes, initializer=collect_seldom) as pool:
        counts = sum(pool.map(outcome, range(first, first + count * step, step), chunksize=10), Counter())
    print(f"{count:,} seeds, {counts['failures']} failures:", dict(sorted(counts.items())))
    return bool(counts["failures"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
