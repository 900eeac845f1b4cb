"""What knowing the time gains: waits and GPU use with and without backfill, on the days of eight teams."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

import topostream
from benchmarks import logs
from topostream.cli import collect_seldom

SEEDS = range(1, 4)
SIZES = {1: "1 GPU", 2: "2 GPUs", 4: "4 GPUs", 8: "8 GPUs"}
# The log's options, and whether the policy has backfill. Without limits or recurring jobs it makes no difference.
CASES = {
    "no limits": ({}, True),
    "all with limits": ({"limits": 1}, True),
    "recurring, no backfill": ({"recurring": True}, False),
    "recurring": ({"recurring": True}, True),
}


def measure(path, backfill=True):
    return topostream.compare(path, {"": topostream.Policy(backfill=backfill)}).columns[0]


def generated(case, seed):
    options, backfill = CASES[case]
    with tempfile.NamedTemporaryFile() as file:
        return measure(logs.write(file.name, logs.teams("none", seed=seed, **options)), backfill)


def weighted_wait(outcome):
    sizes = [(gpus * outcome.sizes[name].pods, outcome.sizes[name].waits.mean_seconds) for gpus, name in SIZES.items()]
    return sum(weight * wait for weight, wait in sizes) / sum(weight for weight, _ in sizes)


def show(title, outcomes):
    waits = list(map(weighted_wait, outcomes))
    by_size = (
        f"{name} {fmean(each.sizes[name].waits.mean_seconds for each in outcomes):,.0f}" for name in SIZES.values()
    )
    longest = max(size.waits.max_seconds for each in outcomes for size in each.sizes.values())
    print(
        f"{title:24} wait {fmean(waits):,.0f} s ({', '.join(f'{each:,.0f}' for each in waits)}); {', '.join(by_size)};"
        f" longest {longest / 3600:.1f} h; GPU use {fmean(each.gpu_mean_percent for each in outcomes):.2f}%;"
        f" {sum(each.evictions for each in outcomes)} evictions",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="by default, all")
    with ProcessPoolExecutor(initializer=collect_seldom) as pool:
        runs = {
            case: [pool.submit(generated, case, seed) for seed in SEEDS] for case in parser.parse_args().case or CASES
        }
        for case, futures in runs.items():
            show(case, [each.result() for each in futures])


if __name__ == "__main__":
    main()
