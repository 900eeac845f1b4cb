"""How close each packing policy comes to the fewest nodes that could serve Alibaba's DLRM trace with no wait."""

import argparse
import csv
import gzip
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from itertools import product
from pathlib import Path

import topostream
from benchmarks import logs
from tests.support.objects import CORE, GPU, RATIO, RDMA, device, node
from topostream.cli import collect_seldom

TRACE = "disaggregated_DLRM_trace.csv"
PACKINGS = "fragmentation", "binpack", "spread"
# The trace has no nodes. Those for GPU pods get 8 GPUs and 4 NICs, and the others 2 NICs.
LAYOUTS = {"HN": "ggn ggn | ggn ggn", "CN": "n | n"}


def dlrm(trace, role, nodes=1):
    """The pods of one role, which select their own nodes, and such nodes. One is enough for `size` to copy."""
    layout = LAYOUTS[role]
    gpus, room = layout.count("g"), {"cpu": 192, "memory": "1Ti", RDMA: 100 * layout.count("n")}
    room |= {GPU: gpus, CORE: 100 * gpus, RATIO: 100 * gpus} if gpus else {}
    for name in (role.lower(), *(f"{role.lower()}-{number:05}" for number in range(1, nodes))):
        yield 0, "ADDED", node(name, labels={"role": role}, room=room)
        yield 0, "ADDED", device(name, layout)
    with (gzip.open if trace.suffix == ".gz" else open)(trace, "rt", encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["role"] == role]
    events = []
    for row in rows:
        created, item = float(row["creation_time"] or 0), _instance(row)
        events.append((created, "ADDED", item))
        if row["deletion_time"]:
            events.append((max(created + 1, float(row["deletion_time"])), "DELETED", item))
    yield from sorted(events, key=lambda event: event[0])


def _instance(row):
    labels, spec = {"app": row["app_name"], "role": row["role"]}, {}
    if (most := int(row["max_instance_per_node"])) > 0:
        # While there are fewer domains than minDomains, maxSkew is a limit for each node.
        rule = {"topologyKey": "kubernetes.io/hostname", "maxSkew": most, "minDomains": 10**6}
        rule |= {"whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": labels}}
        spec["topologySpreadConstraints"] = [rule]
    asked = {"cpu": row["cpu_request"], "memory": f"{row['memory_request']}Gi"}
    asked |= {RDMA: int(row["rdma_request"]), GPU: int(row["gpu_request"])}
    name, namespace = (row[key].replace("_", "-") for key in ("instance_sn", "app_name"))
    return logs.job(name, asked, namespace=namespace, labels=labels, nodeSelector={"role": row["role"]}, **spec)


def sized(source, role, packing):
    with tempfile.NamedTemporaryFile() as file:
        log = source if source.is_file() else logs.write(file.name, dlrm(trace_in(source), role))
        policy = topostream.Policy(packing=packing)
        result = topostream.size(log, nodes=f"role={role}", max_wait=timedelta(), policy=policy)
    above = f"{result.nodes / result.floor - 1:+.1%}"
    figures = f"{result.nodes:6,} nodes  floor {result.floor:5,}  {above:>7}  {len(result.runs)} replays"
    return f"{role}  {packing:13} {figures}" + f"  {result.unhelped_count} pods not helped" * bool(
        result.unhelped_count
    )


def trace_in(folder):
    return next(iter(sorted(folder.glob(f"{TRACE}*"))), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help=f"a folder with {TRACE}[.gz], or a log whose nodes have a `role`")
    parser.add_argument("--roles", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--packings", nargs="+", choices=PACKINGS, default=PACKINGS)
    parser.add_argument("--processes", type=int)
    args = parser.parse_args()
    if not (args.source.is_file() or trace_in(args.source)):
        parser.error(f"{args.source} is not a log, and has no {TRACE}")
    with ProcessPoolExecutor(args.processes, initializer=collect_seldom) as pool:
        for each in [pool.submit(sized, args.source, *case) for case in product(args.roles, args.packings)]:
            print(each.result(), flush=True)


if __name__ == "__main__":
    main()
