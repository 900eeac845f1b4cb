"""How soon topostream and kube-scheduler have bound the same pods, on real servers.

usage: python -m benchmarks.binding [ROUNDS]     (after `make servers`, on Linux)
"""

import asyncio
import json
import os
import sys
import tempfile
from contextlib import ExitStack, aclosing, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random
from statistics import median, quantiles
from time import monotonic

from connectors.kubernetes.api import open_api
from connectors.kubernetes.changes import Listed
from connectors.kubernetes.kinds import KIND_NAMED
from connectors.kubernetes.watching import Watcher
from tests.support.cluster_state import bound as node_once_bound
from tests.support.objects import CORE, GPU, RATIO, RDMA, SAME_PCIE, VF, device, node, pod
from tests.support.servers.control_plane import PATHS, ControlPlane
from tests.support.servers.kafka import Kafka
from tests.support.servers.processes import BIN, Process
from tests.support.stack import Stack

NODES, BURST = 500, 1500
TRICKLE, TRICKLE_PER_SECOND = 200, 20
PATIENCE_SECONDS = 120


def burst():
    """A quarter each of shares, whole GPUs, GPUs with NICs and GPUs with VFs. They fill 70% of the GPUs."""
    kinds = [({CORE: share, RATIO: share, "cpu": 4}, {}) for share in (25, 50, 75)]
    for gpus in 1, 2, 4:
        asked = {GPU: gpus, "cpu": 8 * gpus}
        kinds += (asked, {}), (asked | {RDMA: 100 * gpus}, SAME_PCIE), (asked | {RDMA: 100 * gpus}, SAME_PCIE | VF)
    chosen = Random(1).sample(list(islice(cycle(kinds), BURST)), BURST)
    return [pod(f"burst-{number}", *kind) for number, kind in enumerate(chosen)]


@contextmanager
def topostream(kube, on_kafka=False):
    """Gives a function that starts it, and returns its process."""
    with ExitStack() as exits:
        stack = Stack(exits.enter_context(Kafka(kube.folder)) if on_kafka else None, "binding", kube.folder)
        yield lambda: _killed_by(exits, stack.run(kube.admin_kubeconfig))


def _killed_by(exits, process):
    exits.callback(process.kill)
    return process


@contextmanager
def kube_scheduler(kube, percent_scored=0):
    """With its rate limit lifted, and packing as we do, or the pods would not all fit. 0 is its own default share."""
    packing = {"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 1}, {"name": GPU, "weight": 5}]}
    plugin = {"name": "NodeResourcesFit", "args": {"scoringStrategy": packing}}
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kube.admin_kubeconfig), "qps": 5000, "burst": 5000},
        "percentageOfNodesToScore": percent_scored,
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "topostream", "pluginConfig": [plugin]}],
    }
    (path := kube.folder / "scheduler.json").write_text(json.dumps(settings))
    command = [BIN / "kube-scheduler", "--config", path, "--secure-port=0"]
    with ExitStack() as exits:
        yield lambda: _killed_by(exits, Process(command, kube.folder / "scheduler.log"))


CONTENDERS = {
    "kube-scheduler": partial(kube_scheduler, percent_scored=100 * 100 // NODES),  # 100 nodes, the least that it can
    "embedded": topostream,
    "on Kafka": partial(topostream, on_kafka=True),
}


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.popen.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


async def note_binds(api, bound):
    async with aclosing(Watcher(api, KIND_NAMED["Pod"], trim=lambda item: item).updates()) as updates:
        async for update in updates:
            for _, item in () if isinstance(update, Listed) else update:
                if item["spec"].get("nodeName"):
                    bound.setdefault(item["metadata"]["name"], monotonic())


async def measure(kube, start):
    bound, created = {}, {}

    async def until_there_are(count):
        async with asyncio.timeout(PATIENCE_SECONDS):
            while len(bound) < count:
                await asyncio.sleep(0.1)

    async def arrive(number):
        await asyncio.sleep(2 + number / TRICKLE_PER_SECOND)
        item = pod(name := f"trickle-{number}", {CORE: 5, RATIO: 5, "cpu": "400m"})
        del item["metadata"]["uid"]
        created[name] = monotonic()
        await api.call("POST", PATHS["Pod"], item)

    async with open_api(str(kube.admin_kubeconfig)) as api, asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(note_binds(api, bound))
        await asyncio.sleep(2)  # The watch's own list is not to compete with the scheduler's.
        started = monotonic()
        process = start()
        await until_there_are(BURST)
        first, last = min(bound.values()), max(bound.values())
        await asyncio.gather(*map(arrive, range(TRICKLE)))
        await until_there_are(BURST + TRICKLE)
        watching.cancel()
    cuts = quantiles((1000 * (bound[name] - when) for name, when in created.items()), n=100, method="inclusive")
    figures = {"last bind s": last - started, "first bind s": first - started}
    figures |= {"pods a second": (BURST - 1) / (last - first), "p50 ms": cuts[49], "p99 ms": cuts[98]}
    return figures | {"CPU s": cpu_seconds(process)}


def sitting(name):
    """The scheduler has run before, as at every start but an installation's first."""
    with tempfile.TemporaryDirectory() as folder, ControlPlane(Path(folder)) as kube, CONTENDERS[name](kube) as start:
        kube.define_kinds()
        room = {"cpu": 128, "memory": "1Ti", GPU: 8, CORE: 800, RATIO: 800, RDMA: 800}
        for make in (lambda name: node(name, room=room), lambda name: device(name, vfs=4)):
            kube.create(*(make(f"node-{number}") for number in range(NODES)))
        kube.create(pod("first", {"cpu": "1m"}))
        earlier = start().popen
        node_once_bound(kube, "first")
        earlier.terminate()
        earlier.wait()
        kube.create(*burst())
        figures = asyncio.run(measure(kube, start))
    print(f"{name:15}", ", ".join(f"{key} {value:.1f}" for key, value in figures.items()), flush=True)
    return figures


def main(count=5):
    rounds = [{name: sitting(name) for name in CONTENDERS} for _ in range(int(count))]
    for key in rounds[0]["embedded"]:
        print(key)
        for name in CONTENDERS:
            ratios = sorted(each[name][key] / each["kube-scheduler"][key] for each in rounds)
            figure = median(each[name][key] for each in rounds)
            print(f"  {name:15} {figure:7.1f}  ratio {median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main(*sys.argv[1:])
