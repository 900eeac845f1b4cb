"""How much sooner `compare` and `size` finish on the cores that are there than on one."""

import argparse
import sys
import tempfile
from pathlib import Path

from loky import cpu_count

from benchmarks import logs, timing

QUESTIONS = {
    "compare": [f"--policy={each}" for each in ("default", "binpack", "spread")]
    + ["--policy=config/policies/default.yaml"],
    "size": ["--nodes=kubernetes.io/hostname", "--max-wait=10m"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=3000)
    args = parser.parse_args()
    print(f"{args.pods:,} pods on 100 nodes, {cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        log = logs.write(Path(folder, "churn.jsonl"), logs.churn(100, args.pods))
        for command, flags in QUESTIONS.items():
            one, every = (timing.command(command, log, *flags, "--json", *jobs) for jobs in (["--jobs=1"], []))
            if one.output != every.output:
                sys.exit(f"the output of {command} depends on the number of cores")
            ratio = one.seconds / every.seconds
            print(f"{command:8} {one.seconds:5.1f} s on one, {every.seconds:5.1f} s on all: {ratio:.2f} times as fast")


if __name__ == "__main__":
    main()
