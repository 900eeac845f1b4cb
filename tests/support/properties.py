"""Ways to run a seeded log, for the property tests."""

import json
from random import Random

import pytest

from streams.allocation import ENGINE_KEY, Engine
from streams.model.policy import Policy
from streams.model.quantity import amount
from streams.replay.replay import Replay
from tests.support.objects import CORE, MEMORY, RATIO, RDMA
from tests.support.scenario import record

PACKINGS = "fragmentation", "binpack", "spread"
CAPACITY = {CORE: 100, RATIO: 100, MEMORY: 80 * 2**30, RDMA: 100}


def policy_for(seed):
    return Policy(packing=PACKINGS[seed % 3])


def run(instants, policy):
    replay = Replay(policy, pytest.fail)
    for instant in replay.run([[record(each) for events in instants for each in events]]):
        yield replay.engine, instant


def decisions_of(instants, policy):
    return [decision for _, instant in run(instants, policy) for decision in instant.decisions]


class Restarting:
    """An engine that is stopped after each event and each step of a tick, and restored from its saved rows.

    Now and then a standby takes over instead, which has been following the rows as they changed.
    """

    def __init__(self, policy):
        self._engine, self._saved, self._rng = Engine(policy), {}, Random(0)
        self._standby, self._unloaded = Engine(policy), set()

    def __getattr__(self, name):
        return getattr(self._engine, name)

    def apply(self, event):
        self._engine.apply(event)
        self._restart()

    def tick(self, now):
        decisions = self._engine.tick(now, limit=1)
        self._restart()
        return decisions

    def _restart(self):
        changed = self.rows.take_changed()
        self._saved |= {key: json.dumps(row) for key, row in changed.items()}
        self._unloaded |= changed.keys()
        if (draw := self._rng.random()) < 0.5:
            self._standby.follow(self._rows(self._unloaded - {ENGINE_KEY}) | self._rows([ENGINE_KEY]))
            self._unloaded = set()
        restored = Engine(self.policy, {key: row for key, row in self._rows(self._saved).items() if row})
        self._engine, self._standby = (self._standby, restored) if draw < 0.1 else (restored, self._standby)

    def _rows(self, keys):
        return {key: json.loads(self._saved[key]) for key in self._rng.sample(sorted(keys), len(keys))}


def decisions_with_restarts(instants, policy):
    replay = Replay(policy, pytest.fail)
    replay.engine = Restarting(policy)
    return [
        each
        for instant in replay.run([[record(each) for events in instants for each in events]])
        for each in instant.decisions
    ]


def claims(decision):
    for kind, entries in (decision.devices or {}).items():
        for entry in entries:
            for resource, quantity in entry["resources"].items():
                yield (decision.node, kind, entry["minor"], resource), amount(resource, quantity)
            for vf in entry.get("extension", {}).get("vfs", []):
                yield (decision.node, vf["busID"]), 1
