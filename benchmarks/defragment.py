"""How long large pods wait with and without `defragment`, and the evictions that it costs.

usage: python -m benchmarks.defragment LOG...    (timed event logs in JSON lines)
"""

import json
import sys
from collections import defaultdict
from datetime import datetime
from statistics import fmean

import topostream
from streams.model.pod import read_pod

SIZES = (1,), (2,), (4,), (8,), (4, 8)
POLICIES = {"without": {}, "with": {"descheduler": {"strategies": ["defragment"], "dryRun": False}}}


def seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def lives(log: str) -> dict[str, tuple[int, float, float]]:
    """By UID: its whole GPUs, when it came, and when it or the log ended."""
    came, ended, now = {}, {}, 0.0
    with open(log) as lines:
        for event in map(json.loads, lines):
            now = seconds(event["time"])
            if event.get("object", {}).get("kind") == "Pod":
                pod = read_pod(event["object"])
                gpu = pod.shape.demand.devices and pod.shape.demand.devices.gpu
                came.setdefault(pod.uid, (gpu.number if gpu and gpu.whole else 0, now))
                if event["type"] == "DELETED":
                    ended[pod.uid] = now
    return {uid: (gpus, start, ended.get(uid, now)) for uid, (gpus, start) in came.items()}


def main(logs: list[str]) -> None:
    """A pod that never starts counts as waiting to its end, so that starving it flatters nobody."""
    pods = {log: lives(log) for log in logs}
    for label, settings in POLICIES.items():
        waits, unstarted, evictions, use = defaultdict(list), defaultdict(int), 0, []
        for log in logs:
            decisions: list[topostream.Decision] = []
            summary = topostream.replay(log, policy=topostream.Policy(**settings), on_decision=decisions.append)
            started = {each.uid: seconds(each.time) for each in decisions if each.type == "reserve"}
            for uid, (gpus, came, ended) in pods[log].items():
                waits[gpus].append(started.get(uid, ended) - came)
                unstarted[gpus] += uid not in started
            evictions += sum(summary.evictions.values())
            use.append(summary.gpus.mean_percent)
        print(f"{label} defragment: {evictions} evictions, mean GPU use {fmean(use):.2f}%")
        for sizes in SIZES:
            if pooled := [wait for gpus in sizes for wait in waits[gpus]]:
                name, never = " or ".join(map(str, sizes)), sum(unstarted[gpus] for gpus in sizes)
                print(f"  {name:>6} GPUs: mean wait {fmean(pooled):6.1f} s; {never} of {len(pooled)} never started")


if __name__ == "__main__":
    main(sys.argv[1:])
