"""The time of a replay against that of parsing its log, and how the cost of an event grows."""

import argparse
import heapq
import json
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks import logs, sizing, timing

BACKLOG = {"nodes": 200, "pods": 10_000, "load": 6}
DLRM_NODES = {"HN": 480, "CN": 2400}
COMPARISONS = {
    "openb x 10": "openb",
    "openb, all shapes distinct": "openb",
    "backlog": "no backlog",
    "backlog, all shapes distinct": "no backlog",
    "churn x 10": "churn",
}


def dlrm(trace):
    """The whole month, with enough nodes for every pod."""
    roles = (sizing.dlrm(trace, role, nodes) for role, nodes in DLRM_NODES.items())
    return heapq.merge(*roles, key=lambda event: event[0])


def cases(folder, dlrm_trace):
    return {
        "openb": (logs.openb, {"folder": folder}),
        "openb x 10": (logs.openb, {"folder": folder, "scale": 10}),
        "openb, all shapes distinct": (logs.openb, {"folder": folder, "distinct": True}),
        "no backlog": (logs.churn, BACKLOG | {"load": 0.95}),
        "backlog": (logs.churn, BACKLOG),
        "backlog, all shapes distinct": (logs.churn, BACKLOG | {"distinct": True}),
        "churn": (logs.churn, {}),
        "churn x 10": (logs.churn, {"pods": 30_000}),
    } | ({"dlrm": (dlrm, {"trace": dlrm_trace})} if dlrm_trace else {})


def write(path, make, options):
    return logs.write(path, make(**options))


def parsing_seconds(log, repeats=10):
    """The quickest way: each value is dropped at once."""
    started = time.perf_counter()
    for _ in range(repeats):
        with open(log) as lines:
            for line in lines:
                json.loads(line)
    return (time.perf_counter() - started) / repeats


def against_parsing(log, rounds):
    """Parsing is timed just before and after each replay, since a shared machine's speed drifts."""
    samples = []
    for _ in range(rounds):
        before, whole, start_up = parsing_seconds(log), timing.replay(log).seconds, timing.start_up_seconds()
        parsing = (before + parsing_seconds(log)) / 2
        samples.append((parsing, whole, start_up, whole / parsing, (whole - start_up) / parsing))
    parsing, whole, start_up, ratio, net_ratio = map(median, zip(*samples, strict=True))
    print(f"json.loads {parsing:.3f} s, the command {whole:.2f} s, of which start-up {start_up:.2f} s")
    print(f"ratio {ratio:.1f}, or {net_ratio:.1f} without start-up", flush=True)


def growth(paths, rounds):
    runs = defaultdict(list)
    for _ in range(rounds):
        for name, path in paths.items():
            runs[name].append(timing.replay(path))
    start_up = median(timing.start_up_seconds() for _ in range(5))
    seconds = {name: median(run.seconds for run in runs[name]) for name in paths}
    summaries = {name: runs[name][0].summary for name in paths}
    costs = {name: 1e6 * (seconds[name] - start_up) / summaries[name]["events"] for name in paths}
    for name, summary in summaries.items():
        line = f"{name:29} {summary['events']:7,} events, {summary['waiting']:6,} wait at the end: "
        line += f"{seconds[name]:5.1f} s, {runs[name][0].peak_mib:4.0f} MiB, {costs[name]:3.0f} us an event"
        if base := COMPARISONS.get(name):
            line += (
                f"; against {base}: {seconds[name] / seconds[base]:.1f} in all, {costs[name] / costs[base]:.2f} each"
            )
        print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the openb trace")
    parser.add_argument("dlrm", type=Path, nargs="?", help=f"a folder with {sizing.TRACE}[.gz]")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    dlrm_trace = args.dlrm and sizing.trace_in(args.dlrm)
    if args.dlrm and not dlrm_trace:
        parser.error(f"{args.dlrm} has no {sizing.TRACE}[.gz]")
    with tempfile.TemporaryDirectory() as folder:
        # In other processes, since a child's peak memory starts from its parent's.
        with ProcessPoolExecutor() as pool:
            named = cases(args.folder, dlrm_trace).items()
            jobs = {name: pool.submit(write, Path(folder, name), *case) for name, case in named}
        paths = {name: job.result() for name, job in jobs.items()}
        against_parsing(paths["openb"], 3 * args.rounds)
        growth(paths, args.rounds)


if __name__ == "__main__":
    main()
