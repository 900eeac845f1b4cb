"""Runs the simulation for a range of seeds, or for one with its log.

usage: python -m tests.simulation FIRST [COUNT [PROCESSES [STEP]]] [kafka | sqlite]

Each seed runs on both stores, unless one is named. A FIRST of 2 and a STEP of 4 give only the seeds that have resource
claims, 1 and 3 those that have teams, and 3 and 5 those whose pods declare time limits.
"""

import asyncio
import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product

from tests.simulation.loop import PROCESS
from tests.simulation.world import STORES, simulate
from topostream.cli import collect_seldom


def outcome(run):
    try:
        world = simulate(*run)
    except AssertionError as error:
        print(error, flush=True)
        return Counter(failures=1)
    return Counter({name: count for name, count in world.counts.items() if "/" not in name})


def _stamp(record):
    record.msg = f"{asyncio.get_running_loop().time():7.3f} {getattr(PROCESS.get(), 'name', ''):9} {record.msg}"
    return True


def main(stores, first, count=0, processes=None, step=1):
    logging.basicConfig(level=logging.CRITICAL if count else logging.INFO, format="%(message)s")
    logging.getLogger().handlers[0].addFilter(_stamp)
    if not count:
        for store in stores:
            simulate(first, store)
        return 0
    with ProcessPoolExecutor(processes, initializer=collect_seldom) as pool:
        runs = product(range(first, first + count * step, step), stores)
        counts = sum(pool.map(outcome, runs, chunksize=10), Counter())
    print(f"{count:,} seeds on {' and '.join(stores)}, {counts['failures']} failures:", dict(sorted(counts.items())))
    return bool(counts["failures"])


if __name__ == "__main__":
    named = [each for each in sys.argv[1:] if each in STORES]
    sys.exit(main(named or list(STORES), *(int(each) for each in sys.argv[1:] if each not in STORES)))
