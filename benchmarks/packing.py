"""The part of the GPUs that each packing policy allocates in the openb experiment, beside the published policies."""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

from matplotlib import rc_context
from matplotlib.figure import Figure

import topostream
from benchmarks import logs
from topostream.cli import collect_seldom

OURS = "fragmentation", "binpack"
PUBLISHED = "published_allocation.csv"
MARKERS = {"fragmentation": "o", "binpack": "s", "best_fit": "^", "gpu_packing": "v", "gpu_clustering": "<"}
MARKERS |= {"dot_product": ">", "random": "x"}


def allocated(folder, workload, seed):
    with tempfile.NamedTemporaryFile() as file:
        logs.write(file.name, logs.openb(folder, workload, seed))
        return [topostream.replay(file.name, policy=topostream.Policy(packing=each)).gpus.percent for each in OURS]


def plot(results, path):
    figure = Figure(figsize=(8, 1.6 + 0.36 * len(results)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="black", linewidth=1)
    for policy, marker in MARKERS.items():
        color = {"fragmentation": "#0b63c5", "binpack": "#d9730d"}.get(policy, "#777777")
        label = f"topostream {policy}" if policy in OURS else policy.replace("_", " ")
        gains = [row[policy] - row["fgd"] for row in results.values()]
        axes.plot(gains, list(results), marker, color=color, label=label, markersize=7 if policy in OURS else 5)
    axes.invert_yaxis()
    axes.grid(axis="y", color="#e5e5e5")
    axes.set_xlabel("Points of GPU allocation, against FGD at 0")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.hashsalt": "topostream", "svg.fonttype": "none"}):
        figure.savefig(path, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"the trace, and {PUBLISHED} if there is to be a comparison")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--plot", type=Path, metavar="SVG")
    args = parser.parse_args()
    if not (workloads := logs.openb_workloads(args.folder)):
        parser.error(f"{args.folder} has no openb pod lists")
    rows = logs.table(args.folder / PUBLISHED) if (args.folder / PUBLISHED).exists() else []
    published = {row.pop("workload"): {policy: float(cell) for policy, cell in row.items()} for row in rows}

    results = {}
    with ProcessPoolExecutor(initializer=collect_seldom) as pool:
        for workload in workloads:
            by_seed = pool.map(partial(allocated, args.folder, workload), args.seeds)
            means = map(fmean, zip(*by_seed, strict=True))
            results[workload] = dict(zip(OURS, means, strict=True)) | published.get(workload, {})
            show(workload, results[workload])
    if compared := {workload: row for workload, row in results.items() if "fgd" in row}:
        show("mean", {key: fmean(row[key] for row in compared.values()) for key in (*OURS, "best_fit", "fgd")})
        if args.plot:
            plot(compared, args.plot)


def show(label, row):
    cells = [f"{policy} {row[policy]:.2f}" for policy in (*OURS, "best_fit", "fgd") if policy in row]
    gain = f"  ({row['fragmentation'] - row['fgd']:+.2f} on fgd)" if "fgd" in row else ""
    print(f"{label:12} {'  '.join(cells)}{gain}", flush=True)


if __name__ == "__main__":
    main()
