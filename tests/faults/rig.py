"""Two workers under load on real servers, and the checks that follow each fault."""

import json
import re
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from datetime import datetime

from connectors.topics.messages import STATE
from tests.faults.activities import ACTIVITIES, HOLD_AFTER, Moves
from tests.faults.load import POOLS, TEMPLATES, Load
from tests.support.claim_promises import claim_faults
from tests.support.dra import CLASSES, dra_server
from tests.support.live_claims import claims_in
from tests.support.objects import device, node
from tests.support.promises import DecisionChecker, granted_twice, ledger_faults, node_of
from tests.support.servers.kubelet import Kubelet
from tests.support.servers.processes import eventually
from tests.support.stack import Stack

NODES_IN_A_POOL, DRA_NODES_IN_A_POOL, PARTITIONS = 12, 6, 4
POLICY = {
    "poolLabel": "pool",
    "holdAfter": f"{HOLD_AFTER}s",
    "descheduler": {
        "strategies": ["defragment"],
        "dryRun": False,
        "nodeSelector": {"matchLabels": {"activity": Moves.NAME}},
        "interval": "1s",
        "minRuntime": "0",
        "cooldown": "2s",  # A fault may make a binder give up a move, which must then be planned again.
    },
}


class Rig:
    def __init__(self, kafka, kube, folder, sabotage=None):
        folder.mkdir()
        self.kafka, self.kube, self.kubeconfig = kafka, kube, kube.admin_kubeconfig
        self.stack, self.load = Stack(kafka, re.sub(r"\W+", "-", folder.name.lower()), folder), Load(kube)
        if sabotage:
            self.stack.program = sys.executable, "-m", "tests.support.sabotage", sabotage
        self.policy, self.workers = folder / "policy.yaml", []
        self.set_policy()
        self._kubelet, self._cluster, self._controllers = Kubelet(kube), ExitStack(), ExitStack()
        # A sabotaged run must fail the check that is aimed at it, and not first hold up a gang.
        self._activities = [] if sabotage else [each(kube, self._kubelet) for each in ACTIVITIES]
        self.patience, self.state_lost_at, self.remarks = 90, 0, []

    def set_policy(self, **changes):
        self.policy.write_text(json.dumps(POLICY | changes))

    def start(self):
        """Returns under load."""
        self._cluster.enter_context(self._kubelet)
        self._cluster.enter_context(self._controllers)
        self.restart_controllers()
        self.kube.create(*CLASSES, *TEMPLATES)
        for activity in self._activities:
            activity.create_nodes()
        for labels in POOLS:
            names = [f"{labels.get('pool', 'plain')}-{number:02}" for number in range(NODES_IN_A_POOL)]
            self.kube.create(*(item for name in names for item in (node(name, labels=labels), device(name, vfs=4))))
            for number in range(DRA_NODES_IN_A_POOL):
                self.kube.create(*dra_server(f"{labels.get('pool', 'plain')}-dra-{number}", labels=labels))
        self.add_worker()
        self.add_worker()
        for each in (self.load, *self._activities):
            each.start()
        time.sleep(4)
        self.load.longest_to_bind, self._since = 0, time.time()

    def restart_controllers(self):
        self._controllers.close()
        self._controllers.enter_context(self.kube.controllers())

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
        for activity in self._activities:
            activity.finish()
        self.until_binding()
        self.until_shared()
        self.load.stop()
        assert not self.load.twice, f"granted twice: {sorted(self.load.twice)}"
        assert not self.load.unserved, "; ".join(sorted(self.load.unserved))
        self._check_activities()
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

    def _check_activities(self):
        """A partial gang or a stuck rollout keeps a round from ending. Just the needed pods may have been evicted."""

        def unfinished():
            return [each.waits_for for each in self._activities if each.is_busy]

        eventually(lambda: not unfinished(), lambda: "; ".join(unfinished()), self.patience)
        assert not (broken := [each.broken for each in self._activities if each.broken]), "; ".join(broken)
        needed = sum((each.victims for each in self._activities), Counter())
        evicted = Counter(each["metadata"].get("labels", {}).get("app") for each in self._kubelet.evicted())
        assert evicted == needed, f"evicted too often: {dict(evicted - needed)}; too seldom: {dict(needed - evicted)}"
        self.remarks.append("rounds: " + ", ".join(f"{each.rounds} {each.NAME}" for each in self._activities))

    def _unrest(self):
        pods = self.kube.pods()
        latest = {(each.partition, each.key.decode()): each.value for each in self.stack.read(STATE)}
        rows = [(key, json.loads(value)) for (_, key), value in latest.items() if value and "/" in key]
        return [
            *(f"{name} is not bound" for name in pods if not node_of(pods[name])),
            *ledger_faults(rows, pods.values()),
            *claim_faults(pods.values(), claims_in(self.kube)),
        ]

    def close(self):
        self.load.stop()
        for activity in self._activities:
            activity.abandon()
        for worker in self.stack.workers:
            worker.kill()
        self._cluster.close()
        self.kube.empty()
