"""What the well-planned label saves, on nodes whose NICs have many VFs."""

import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import logs, timing
from tests.support.objects import WELL_PLANNED

ROUNDS = 5
CHURN = {"nodes": 200, "pods": 6000, "load": 0.85, "vfs": 64}


def main():
    with tempfile.TemporaryDirectory() as folder:
        labels = {"plain": {}, "labelled": WELL_PLANNED}
        paths = [logs.write(Path(folder, name), logs.churn(labels=each, **CHURN)) for name, each in labels.items()]
        rounds = [[timing.replay(path) for path in paths] for _ in range(ROUNDS)]
        if len({Path(f"{path}.decisions").read_bytes() for path in paths}) != 1:
            sys.exit("the label changed a decision")
    for name, runs in zip(labels, zip(*rounds, strict=True), strict=True):
        counters = runs[0].summary["counters"]
        print(
            f"{name:8} {median(run.seconds for run in runs):.2f} s,",
            f"{counters['secondary_checks_run']:,} NIC checks run, {counters['secondary_checks_skipped']:,} skipped,",
            f"{counters['well_planned_broken']:,} promises broken",
        )
    print(f"equal decisions in {median(fast.seconds / slow.seconds for slow, fast in rounds):.2f} of the time")


if __name__ == "__main__":
    main()
