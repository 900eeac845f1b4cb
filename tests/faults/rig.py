"""Two workers under load on real servers, and the checks that follow each fault."""

import json
import re
import sys
import time
from collections import defaultdict
from datetime import datetime

from connectors.kafka.messages import STATE
from tests.faults.load import POOLS, Load
from tests.support.objects import device, node
from tests.support.promises import DecisionChecker, granted_twice, ledger_faults, node_of
from tests.support.servers.control_plane import PATHS
from tests.support.servers.processes import eventually
from tests.support.stack import Stack

NODES_IN_A_POOL, PARTITIONS = 12, 4


class Rig:
    def __init__(self, kafka, kube, folder, sabotage=None):
        folder.mkdir()
        self.kafka, self.kube, self.kubeconfig = kafka, kube, kube.admin_kubeconfig
        self.stack, self.load = Stack(kafka, re.sub(r"\W+", "-", folder.name.lower()), folder), Load(kube)
        if sabotage:
            self.stack.program = sys.executable, "-m", "tests.support.sabotage", sabotage
        self.policy, self.workers = folder / "policy.yaml", []
        self.policy.write_text("poolLabel: pool\ndescheduler: {strategies: [defragment], interval: 5s}\n")
        self.patience, self.state_lost_at, self.remarks = 90, 0, []

    def start(self):
        """Returns under load."""
        for labels in POOLS:
            names = [f"{labels.get('pool', 'plain')}-{number:02}" for number in range(NODES_IN_A_POOL)]
            self.kube.create(*(item for name in names for item in (node(name, labels=labels), device(name, vfs=4))))
        self.add_worker()
        self.add_worker()
        self.load.start()
        time.sleep(4)
        self.load.longest_to_bind, self._since = 0, time.time()

    def add_worker(self):
        arguments = "--kubeconfig", self.kubeconfig, "--policy", self.policy, f"--partitions={PARTITIONS}"
        self.workers.append(self.stack.spawn("run", *arguments))
        self.until_shared()

    def replace(self, worker):
        worker.kill()
        self.workers.remove(worker)
        self.add_worker()

    def until_shared(self):
        def is_shared():
            counts = [each.ready().metrics().get("partitions", 0) for each in self.workers]
            return counts == [PARTITIONS / len(counts)] * len(counts)

        eventually(is_shared, "the workers to share the partitions")

    def until_binding(self):
        """In each pool, a pod that is created from now on."""
        now = time.time()

        def pools():
            new = (each for name, each in self.kube.pods().items() if self.load.created.get(name, 0) > now)
            return {str(each["spec"].get("nodeSelector")) for each in new if node_of(each)}

        eventually(lambda: len(pools()) == len(POOLS), "binds in every pool", self.patience)

    def check(self):
        """Raises AssertionError. Gives how many pods there were, and the longest wait for a decision and for a bind."""
        self.until_binding()
        self.until_shared()
        self.load.stop()
        assert not self.load.twice, f"granted twice: {sorted(self.load.twice)}"
        eventually(lambda: not self._unrest(), lambda: f"rest: {self._unrest()[:3]}", self.patience)
        assert not granted_twice(self.kube.pods().values()), "granted twice at the end"
        assert not any("Traceback" in each.log for each in self.stack.workers), "a worker printed a traceback"
        self.stack.assert_journal_replays()
        checkers, waits = defaultdict(DecisionChecker), {}
        for record in (each for each in self.stack.read("decisions") if b'"uid"' in each.value):
            checker, decision = checkers[record.partition], json.loads(record.value)
            decided_at = datetime.fromisoformat(decision["time"]).timestamp()
            if decided_at > self.state_lost_at:
                checker.take(decision)
            else:
                checker.forget()  # A partition whose state survived will still undo these.
            if (created := self.load.created.get(decision["pod"].partition("/")[2], 0)) > self._since:
                waits.setdefault(decision["uid"], decided_at - created)
        living = {each["metadata"]["uid"] for each in self.kube.pods().values()}
        assert all(each.reserved.keys() <= living for each in checkers.values()), "a reserve was never undone"
        return len(self.load.created), max(waits.values()), self.load.longest_to_bind

    def _unrest(self):
        pods = self.kube.pods()
        latest = {(each.partition, each.key.decode()): each.value for each in self.stack.read(STATE)}
        rows = [(key, json.loads(value)) for (_, key), value in latest.items() if value and "/" in key]
        return [
            *(f"{name} is not bound" for name in pods if not node_of(pods[name])),
            *ledger_faults(rows, pods.values()),
        ]

    def close(self):
        self.load.stop()
        for worker in self.stack.workers:
            worker.kill()
        for kind in PATHS:
            self.kube.delete(kind)
