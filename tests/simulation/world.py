"""One seed: real workers in a faulty world. Then the faults stop, and everything must come right."""

import asyncio
import json
from collections import Counter
from contextlib import ExitStack, nullcontext
from contextvars import Context
from datetime import timedelta
from functools import partial
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from connectors.logs.records import as_record
from connectors.topics import messages
from connectors.trouble import Misconfigured, first_cause, log
from streams.agents.binder import Binder
from streams.agents.metrics import ACTIVE
from streams.agents.worker import Worker, WorkerSettings
from streams.binding.view import View
from streams.model.policy import Policy
from streams.replay.journal_replay import JournalReplay
from tests.simulation.api import SHOWN, is_denied
from tests.simulation.claim_cluster import ClaimCluster
from tests.simulation.cluster import POOL, Cluster
from tests.simulation.disks import Disks
from tests.simulation.kafka import Kafka
from tests.simulation.loop import PROCESS, Loop, Process
from tests.simulation.team_cluster import TeamClaimCluster, TeamCluster
from tests.simulation.weather import LATEST_LANDING, Weather
from tests.support.moves import settings
from tests.support.promises import hold_taints, ledger_faults, name_of

ROLES = ("connectors", "topology", "allocation", "descheduler", "binder")
STEPS = 40
STORES = {"kafka": Kafka, "sqlite": Disks}
RELIST_SECONDS = 30  # in place of ten minutes, for the events that are lost without a sign
PATIENCE_SECONDS = 400
PATIENCE_WITH_HOLDS = 1500  # enough for a hold that has returned twice to lapse
HELD = ", while held room is idle"


def has_claims(seed):
    """The devices of every fourth seed are allocated by resource claims, and those of the others by Koordinator's."""
    return seed % 4 == 2


def has_teams(seed):
    return seed % 3 == 1


def _cluster_for(seed):
    return ((Cluster, ClaimCluster), (TeamCluster, TeamClaimCluster))[has_teams(seed)][has_claims(seed)]


class World:
    def __init__(self, seed, loop, store):
        self._rng, self.loop, self._workers = Random(seed), loop, {}
        self.running = {}  # the worker of each process that is alive, even if it has been told to stop
        self.weather, pools = Weather(self._rng, self.kill), self._rng.choice(((), ("red",), ("red", "blue")))
        self.cluster = _cluster_for(seed)(loop, self.weather, pools)
        self.cluster.declares_limits = seed % 5 == 3
        self.topics = STORES[store](self, 2 if pools else 1)
        self.counts, self._faults, self.decisions = self.cluster.counts, self.cluster.faults, []
        moves = settings(interval=timedelta(seconds=4), move_timeout=timedelta(seconds=15), cooldown=timedelta())
        self.policy = self._first_policy = Policy(
            pool_label=POOL if pools else None,
            hold_after=self._rng.choice((None, timedelta(seconds=1), timedelta(seconds=1))),
            descheduler=moves if self._rng.random() < 0.6 else {},
            teams={"half_life": timedelta(seconds=60)},
        )

    async def run(self):
        try:
            await self._misbehave()
            await self._settle()
            self._check_journal()
        finally:
            self.weather.clear()
            for process in list(self._workers):
                self.kill(process, comes_back=False)

    async def _misbehave(self):
        upsets = [self.kill, self.terminate, self.freeze, self.stop_api, self.change_policy, *self.topics.upsets()]
        upsets, actions = self._rng.sample(upsets, self._rng.randint(1, 4)), self.cluster.actions()
        self.start()
        self.start()
        await asyncio.sleep(self._rng.choice((0, 1, 1, 1)))
        self.weather.worsen()
        for _ in range(STEPS):
            await asyncio.sleep(self._rng.choice((0, 0.004, 0.2, 2)))
            action = self._rng.choice(upsets if self._rng.random() < 0.1 else actions)
            self.counts[action.__name__] += 1
            log.info("%s", action.__name__)
            action()
            assert not self._faults, self._faults

    async def _settle(self):
        self.weather.clear()
        self.policy = self._first_policy
        await asyncio.sleep(LATEST_LANDING)
        self.cluster.plans_at_rest = {}
        calm_since, deadline = self.loop.now, self.loop.now + PATIENCE_SECONDS
        while unrest := list(self._unrest()):
            assert not self._faults, self._faults
            if any(each.endswith(HELD) for each in unrest):
                deadline = min(self.loop.now + PATIENCE_SECONDS, calm_since + PATIENCE_WITH_HOLDS)
            assert self.loop.now < deadline, unrest
            await asyncio.sleep(3)
        assert not self._faults, self._faults

    def _unrest(self):
        cluster, states = self.cluster, self.topics.states()
        if not states:
            yield "no worker leads"
            return
        rows = [
            (key, json.loads(row))
            for table, _ in states
            for key, row in table.items()
            if key[:4] != "kind" and row[:1] == b"{"
        ]
        pods = list(cluster.pods.values())
        yield from ledger_faults([(key, row) for key, row in rows if row], pods)
        bindable = [each for each in pods if not is_denied(each)]
        is_held = any(row.get("purpose") == "starving" or key.startswith("quota/") for key, row in rows if row)
        restrained = {key.removeprefix("attempt/") for key, row in rows if row and key.startswith("attempt/")}
        for wait in (*cluster.needless_waits(bindable), *cluster.missed_reclaims(bindable, restrained)):
            yield wait + HELD * is_held
        yield from cluster.unrest()
        yield from (f"{name} is still tainted" for name, each in cluster.nodes.items() if hold_taints(each))
        yield from (f"{name_of(each)} is still leaving" for each in pods if "deletionTimestamp" in each["metadata"])
        nominees = (each for each in pods if each["status"].get("nominatedNodeName"))
        yield from (f"{name_of(each)} is still nominated" for each in nominees)
        known = sorted(_essence(row["node"], row["device"]) for key, row in rows if key.startswith("node/") and row)
        if known != (real := sorted(_essence(item, cluster.devices.get(name)) for name, item in cluster.nodes.items())):
            yield f"the ledger's nodes are {known}, and the cluster's {real}"
        living = {each["metadata"]["uid"] for each in pods}
        yield from (f"{uid} is never unreserved" for _, checker in states for uid in checker.reserved.keys() - living)

    def check_commit(self, checker, records, is_first):
        """`is_first` is whether the journal was empty."""
        gangs = Counter()
        if not is_first and any(each.topic == messages.JOURNAL and b'"afresh"' in each.value for each in records):
            self.counts["rebuilds"] += 1
            checker.forget()
        for decision in (json.loads(each.value) for each in records if each.topic == messages.DECISIONS):
            self.counts[decision["type"]] += 1
            log.info("%s", [decision.get(key) for key in ("id", "type", "pod", "node", "reason")])
            checker.take(decision)
            self.decisions.append(decision)
            if decision["type"] == "evict":
                self.cluster.evictions.setdefault(decision["uid"], []).append(decision)
            elif decision["type"] == "reserve" and "gang" in decision:
                gangs[decision["gang"]] += 1
        for gang, count in gangs.items():
            # A gang that has had members before may be under repair.
            is_whole = count == self.cluster.sizes[gang]
            assert self.counts[gang] or is_whole or not checker.is_whole, f"{gang} was started in part"
            self.counts[gang] += count

    def _check_journal(self):
        for journal, decisions in filter(any, self.topics.histories()):  # A standby may have none.
            entries = [
                as_record("journal", at, json.loads(value)) for at, (key, value) in enumerate(journal) if not key
            ]
            instants = JournalReplay(entries, self._faults.append).run()
            replayed = [each.to_json() for instant in instants for each in instant.decisions]
            live = [value for _, value in decisions if value.startswith(b'{"v"')]
            assert replayed == live, "the journal replays otherwise"
            assert not self._faults, self._faults

    def start(self):
        unused = dict.fromkeys(("kubeconfig", "replication", "listen", "speed"))
        given = {"policy": self.policy, "load_policy": lambda: self.policy, "lease_namespace": "ours", "simulate": ()}
        settings = WorkerSettings(roles=ROLES, partitions=len(self.topics.partitions), **given, **unused)
        process = Process(f"worker {self.counts['starts']}")
        store = self.topics.store_for(process)
        self.running[process] = Worker(store, settings)
        self.counts["starts"] += 1
        (context := Context()).run(PROCESS.set, process)
        self._workers[process] = task = self.loop.create_task(_run(self.running[process], store), context=context)
        task.add_done_callback(partial(self._note_exit, process))

    def is_binding(self, process):
        return process in self.running and self.running[process]._status.roles.get("binder") == ACTIVE

    def _note_exit(self, process, task):
        self.running.pop(process, None)
        if process not in self._workers:
            return
        if isinstance(error := first_cause(task.exception()), Misconfigured) and "is full" in str(error):
            self.counts["exits on a full disk"] += 1
            self.terminate(process)
        else:
            self._faults.append(error)

    def terminate(self, process=None, comes_back=True):
        if (process := process or self._any_worker()) in self._workers:
            self.loop.thaw(process)
            self._workers.pop(process).cancel()
            if comes_back:
                self.later(self._rng.uniform(0, 4), self.start)

    def kill(self, process=None, comes_back=True):
        if process := process or self._any_worker():
            log.info("%s is killed", process.name)
            process.is_dead = True
            self.running.pop(process, None)
            self.topics.note_death(process)
            self.terminate(process, comes_back)

    def freeze(self):
        if (process := self._any_worker()) and process.parked is None:
            process.parked, seconds = [], self._rng.uniform(1, 14)
            self.topics.note_silence(process, seconds)
            self.later(seconds, self.loop.thaw, process)

    def stop_api(self):
        self.cluster.api.is_down = True
        self.later(self._rng.uniform(0, 10), setattr, self.cluster.api, "is_down", False)

    def change_policy(self):
        changes = {"packing": self._rng.choice(("spread", "binpack")), "preemption": self._rng.random() < 0.7}
        changes["pool_label"] = self._first_policy.pool_label if self._rng.random() < 0.6 else None
        changes["scheduler_names"] = ("topostream",) if self._rng.random() < 0.8 else ("nobody",)
        self.policy = self.policy.model_copy(update=changes)
        if not changes["pool_label"]:
            self.cluster.note_pools_merged()

    def _any_worker(self):
        return self._rng.choice(list(self._workers)) if self._workers else None

    def later(self, seconds, action, *arguments):
        self.loop.call_later(seconds, action, *arguments, context=Context())


async def _run(worker, store):
    with store.in_use():
        await worker.run()


def _essence(node, device):
    health = [unit["health"] for unit in device["spec"]["devices"]] if device else []
    return name_of(node), node["metadata"]["labels"].get(POOL, ""), node["status"]["conditions"][0]["status"], health


def _seams(world, loop):
    """Where a worker meets the outside."""
    bind, apply = Binder.run, View.apply

    async def none_lacking(*_):
        return []

    async def run_binder(binder):
        token = SHOWN.set({})
        try:
            await bind(binder)
        finally:
            SHOWN.reset(token)

    def show(view, item, deleted):
        if item.get("spec", {}).get("nodeName"):
            SHOWN.get().setdefault(item["metadata"]["uid"], loop.now)
        apply(view, item, deleted)

    agents = "streams.agents."
    yield from {
        agents + "worker.serve_probes": lambda *_: nullcontext(),
        agents + "worker.open_api": lambda _: nullcontext(world.cluster.api),
        "connectors.kubernetes.rights.lacking": none_lacking,
        agents + "binder.Binder.run": run_binder,
        "streams.binding.view.View.apply": show,
        agents + "binder.EstimateReporter.run": lambda *_: asyncio.Event().wait(),  # It would start a real process.
        agents + "clock.time": SimpleNamespace(time_ns=loop.time_ns),
        "connectors.kubernetes.watching.RELIST_SECONDS": RELIST_SECONDS,
        "connectors.kubernetes.watching._WATCH_SECONDS": RELIST_SECONDS,
    }.items()
    yield from world.topics.seams().items()
    clocked = agents + "pod_writer", "connectors.kubernetes.lease", "connectors.kubernetes.watching"
    yield from ((f"{each}.monotonic", loop.time) for each in clocked)


def simulate(seed, store="kafka"):
    """Gives the world as it ended. Raises AssertionError, with the seed, if a promise was broken."""
    with asyncio.Runner(loop_factory=Loop) as runner, ExitStack() as stack:
        loop = runner.get_loop()
        loop.set_exception_handler(lambda *_: None)  # Killed processes leave answers unread.
        world = World(seed, loop, store)
        stack.callback(world.topics.close)
        for target, replacement in _seams(world, loop):
            stack.enter_context(patch(target, replacement))
        try:
            runner.run(world.run())
        except AssertionError as error:
            raise AssertionError(f"seed {seed}, on {store}, at {loop.now:.1f} s: {error}") from error
        finally:
            runner.close()
    return world
