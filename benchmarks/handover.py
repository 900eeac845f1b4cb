"""How long scheduling pauses when the worker with every role is stopped and a standby takes over.

usage: python -m benchmarks.handover [NODES [kafka | sqlite]]     (after `make servers`)
"""

import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.objects import GPU, pod, server
from tests.support.servers.control_plane import PATHS, ControlPlane
from tests.support.servers.kafka import Kafka
from tests.support.servers.processes import eventually
from tests.support.stack import Stack

ROUNDS = 3


def seconds_to_bind(kube, name):
    started = time.monotonic()
    kube.create(pod(name, {GPU: 1}))
    eventually(lambda: kube.call("GET", f"{PATHS['Pod']}/{name}")["spec"].get("nodeName"))
    return time.monotonic() - started


def measure(kube, stack, nodes):
    kube.define_kinds()
    kube.create(*(item for number in range(nodes) for item in server(f"n{number}")))
    kube.create(*(pod(f"p{number}", {GPU: 2}) for number in range(3 * nodes)))
    leader = stack.run(kube.admin_kubeconfig).ready()
    leader.until(lambda: leader.metrics()["binds_total"] == 3 * nodes, "the cluster is filled")
    pauses = {signal.SIGTERM: [], signal.SIGKILL: []}
    for number, stop in enumerate(ROUNDS * list(pauses)):
        standby = stack.run(kube.admin_kubeconfig).ready()
        seconds_to_bind(kube, f"before-{number}")
        leader.ready().popen.send_signal(stop)
        time.sleep(0.05)  # so that the leader does not bind the next pod itself
        pauses[stop].append(0.05 + seconds_to_bind(kube, f"after-{number}"))
        leader = standby.ready()
    return pauses


def main(nodes=1000, store="kafka"):
    with tempfile.TemporaryDirectory() as name, ControlPlane(Path(name)) as kube, ExitStack() as exits:
        stack = Stack(None if store == "sqlite" else exits.enter_context(Kafka(Path(name))), "handover", Path(name))
        try:
            pauses = measure(kube, stack, int(nodes))
        finally:
            for worker in stack.workers:
                worker.kill()
    for stop, seconds in pauses.items():
        print(f"{stop.name}: {', '.join(f'{each:.1f}' for each in seconds)} s")
    graceful, crashed = map(statistics.median, pauses.values())
    print(f"SIGTERM takes {graceful / crashed:.2f} of the time of a crash")


if __name__ == "__main__":
    main(*sys.argv[1:])
