"""How good the estimates are: each is made during a replay, from the state of that moment, and checked at the end."""

import argparse
import tempfile
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from math import inf
from statistics import fmean, median
from typing import NamedTuple

from benchmarks import logs
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.estimates.forecast import forecast
from streams.model import Policy
from streams.model.instants import SECOND, read_time
from streams.replay.replay import Replay
from streams.replay.running_times import Runners, Stopwatch, with_distinct_uids
from topostream import runs
from topostream.cli import collect_seldom
from topostream.inputs import Inputs

HOUR = 3600 * SECOND
RECENT = 6 * HOUR  # the waits that the naive guess goes by
FIRST, LAST = 12 * HOUR, 60 * HOUR  # The cluster must have filled, and the log must go on until the pods start.
CASES = {
    "all with limits": {"limits": 1},
    "no limits": {},
    "recurring": {"recurring": True},
}


class Wait(NamedTuple):
    length: int
    end: int
    size: tuple


class Guess(NamedTuple):
    """About one pod or gang at one moment."""

    uid: str
    time: int
    created: int
    mean_wait: float
    mean_wait_of_its_size: float
    estimate: Estimate


def replayed(path):
    """Each pod runs for as long as it did in the log, as in `compare`."""
    inputs, stopwatch = Inputs(path, None, (), True, None), Stopwatch()
    deque(stopwatch.watch(with_distinct_uids(runs.timeline(inputs))), maxlen=0)
    run = Replay(Policy(), inputs.report, Runners(stopwatch.running_times()))
    return run.engine, run.follow(with_distinct_uids(runs.timeline(inputs)))


def size_of(pod):
    return pod.shape.demand.gpu_percent, bool(pod.gang)


def mean_wait(waits, now):
    """Of the pods that had to wait and started lately, or else at any time."""
    return fmean([each.length for each in waits if each.end > now - RECENT] or [each.length for each in waits] or [0])


def guesses_in(path, every):
    """Each comes with the time at which its pod started, or None if it had not when the log ended."""
    (engine, instants), guesses, starts, waits = replayed(path), [], {}, []
    origin, due = None, FIRST
    for instant in instants:
        now, pods = instant.time, engine.state.pods
        origin = now if origin is None else origin
        for uid in (each.uid for each in instant.decisions if each.type == "reserve" and each.uid not in starts):
            starts[uid] = now
            if uid in pods and now - (pod := pods[uid].pod).created > SECOND:
                waits.append(Wait(now - pod.created, now, size_of(pod)))
        if due > LAST and all(guess.uid in starts for guess in guesses):
            break
        if due <= min(LAST, now - origin):
            due += every
            units = {pods[uid].starts_with or uid: (pods[uid].pod, each) for uid, each in forecast(engine, now).items()}
            for pod, estimate in units.values():
                alike = [each for each in waits if each.size == size_of(pod)] or waits
                guesses.append(Guess(pod.uid, now, pod.created, mean_wait(waits, now), mean_wait(alike, now), estimate))
    return [(guess, starts.get(guess.uid)) for guess in guesses]


def generated(case, seed, nodes, every):
    with tempfile.NamedTemporaryFile() as file:
        return guesses_in(logs.write(file.name, logs.teams("none", nodes, seed=seed, **CASES[case])), every)


def is_in_range(estimate, start):
    latest = read_time(estimate.latest, "latest") + SECOND if estimate.latest else inf
    return read_time(estimate.earliest, "earliest") <= start <= latest


def minutes(times):
    return f"{median(map(abs, times)) / 60 / SECOND:,.0f} min"


def show(title, pairs):
    if not (known := [(guess, start) for guess, start in pairs if guess.estimate.start]):
        print(f"{title:26} {len(pairs):,} checked, and none had an estimate")
        return
    ours = [read_time(guess.estimate.start, "start") - start for guess, start in known]
    naive = [max(guess.time, guess.created + guess.mean_wait) - start for guess, start in known]
    anew = [guess.time + guess.mean_wait - start for guess, start in known]
    sized = [max(guess.time, guess.created + guess.mean_wait_of_its_size) - start for guess, start in known]
    closed = [(guess.estimate, start) for guess, start in known if guess.estimate.latest]
    widths = [read_time(each.latest, "latest") - read_time(each.earliest, "earliest") for each, _ in closed]
    print(
        f"{title:26} {len(pairs):,} checked, {1 - len(known) / len(pairs):.0%} unknown;"
        f" wait left {minutes(start - guess.time for guess, start in known)}; median error {minutes(ours)},"
        f" naive {minutes(naive)}, from now {minutes(anew)}, by size {minutes(sized)};"
        f" too early {fmean(each < 0 for each in ours):.0%};"
        f" in range {fmean(is_in_range(guess.estimate, start) for guess, start in known):.0%},"
        f" width {minutes(widths or [0])}, {1 - len(closed) / len(known):.0%} open",
        flush=True,
    )


def report(title, pairs):
    show(title, checked := [(guess, start) for guess, start in pairs if start])
    show("  waited under 15 min", [(guess, start) for guess, start in checked if guess.time - guess.created < HOUR / 4])
    if left_out := len(pairs) - len(checked):
        print(f"  {left_out:,} more had not started when the log ended")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="by default, all")
    parser.add_argument("--log", action="append", default=[], help="in place of the cases; its first 60 hours are used")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--nodes", type=int, default=32)
    parser.add_argument("--every", type=float, default=2, metavar="HOURS")
    parser.add_argument("--processes", type=int)
    args = parser.parse_args()
    every = int(args.every * HOUR)
    with ProcessPoolExecutor(args.processes, initializer=collect_seldom) as pool:
        jobs = {log: [pool.submit(guesses_in, log, every)] for log in args.log} or {
            case: [pool.submit(generated, case, seed, args.nodes, every) for seed in args.seeds]
            for case in args.case or CASES
        }
        for title, futures in jobs.items():
            report(title, [pair for each in futures for pair in each.result()])


if __name__ == "__main__":
    main()
