"""What borrowing gains over static quotas, what reclaim costs, and how soon a team gets its guarantee."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import topostream
from benchmarks import logs
from benchmarks.guarantees import FREE, NO_ROOM, RECLAIMABLE, Log, guaranteed_jobs
from topostream.cli import collect_seldom

SEEDS = range(1, 4)
QUOTAS = "elastic", "static", "none"
MARGIN_SECONDS = 60
SETS = {
    "room is free or can be reclaimed": (FREE, RECLAIMABLE),
    "  of which it must be reclaimed": (RECLAIMABLE,),
    "counting finds no room": (NO_ROOM,),
    "all": (FREE, RECLAIMABLE, NO_ROOM),
}


class Run(NamedTuple):
    quotas: str
    outcome: topostream.Outcome
    waits: list  # of each pod within its guarantee: what room there was, and its wait, which the log's end cuts short
    grace: int


def measure(path):
    log, decisions = Log(path), []
    policies = {"default": topostream.Policy()}
    (outcome,) = topostream.compare(path, policies, on_decision=lambda _, each: decisions.append(each)).columns
    jobs = guaranteed_jobs(log, decisions) if log.quotas == "elastic" else []
    waits = [(job.room, (job.start or log.end) - job.arrival) for job in jobs for _ in job.pods]
    return Run(log.quotas, outcome, waits, max(job.grace for job in log.jobs.values()))


def generated(nodes, days, case):
    with tempfile.NamedTemporaryFile() as file:
        return measure(logs.write(file.name, logs.teams(case[0], nodes, days, seed=case[1])))


def show_use(runs):
    print("GPU use")
    means = {}
    for quotas in QUOTAS:
        if uses := [run.outcome.gpu_mean_percent for run in runs if run.quotas == quotas]:
            means[quotas] = fmean(uses)
            print(f"  {quotas:8} {means[quotas]:.2f}%  ({', '.join(f'{use:.2f}' for use in uses)})")
    for other in ("none", "static"):
        if {"elastic", other} <= means.keys():
            print(f"  elastic against {other}: {means['elastic'] - means[other]:+.2f} points")


def show_reclaim(runs):
    teams = [team for run in runs for team in run.outcome.teams]
    evictions = sum(team.evictions.get("reclaim", 0) for team in teams)
    lost, used = sum(team.lost_gpu_hours.get("reclaim", 0) for team in teams), sum(team.gpu_hours for team in teams)
    useful = fmean(run.outcome.gpu_mean_percent for run in runs) * (1 - lost / used)
    print(f"Reclaim, in {len(runs)} runs")
    print(
        f"  {evictions:,} evictions of pods that had run {lost:,.0f} of all {used:,.0f} GPU-hours ({lost / used:.2%})"
    )
    print(
        f"  Here they resume. If that work were redone in place of other work, useful GPU use would be {useful:.2f}%."
    )


def show_waits(runs):
    bound = max(run.grace for run in runs) + MARGIN_SECONDS
    print(f"Waits of pods that arrive within their guarantee, against {bound} s")
    for label, rooms in SETS.items():
        if waits := sorted(wait for run in runs for room, wait in run.waits if room in rooms):
            p50, p99, longest = (waits[ceil(part * len(waits)) - 1] for part in (0.5, 0.99, 1))
            figures = f"p50 {p50:.0f} s  p99 {p99:.0f} s  longest {longest:.0f} s"
            print(f"  {label:33} {len(waits):6,} pods  {figures}  {sum(wait > bound for wait in waits):,} over")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="*", type=Path, help="in place of the generated ones, and of the same form")
    parser.add_argument("--nodes", type=int, default=64, help="at least 16")
    parser.add_argument("--days", type=float, default=4)
    options = parser.parse_args()
    if options.nodes < 16:
        parser.error("the smallest team needs a whole node, so --nodes must be at least 16")
    with ProcessPoolExecutor(initializer=collect_seldom) as pool:
        if options.logs:
            runs = list(pool.map(measure, options.logs))
        else:
            cases = [(quotas, seed) for quotas in QUOTAS for seed in SEEDS]
            runs = list(pool.map(partial(generated, options.nodes, options.days), cases))
    show_use(runs)
    if elastic := [run for run in runs if run.quotas == "elastic"]:
        show_reclaim(elastic)
        show_waits(elastic)


if __name__ == "__main__":
    main()
