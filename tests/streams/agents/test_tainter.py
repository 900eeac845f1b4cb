"""The taints that keep other schedulers off held room. tests/live shows that kube-scheduler heeds them."""

import asyncio
from types import SimpleNamespace

import pytest

from connectors.kubernetes.api import ApiError
from connectors.kubernetes.kinds import trimmed
from connectors.kubernetes.taints import our_taints, taint_for
from streams.agents import tainter as module
from streams.agents.clock import now
from streams.agents.tainter import OUR_TAINTS, Tainter
from streams.binding.orders import Nominee, Order
from streams.model.instants import SECOND
from tests.support.objects import node, pod

THEIRS = {"key": "gpu", "effect": "NoSchedule"}


class Rig:
    """One node, whose API server first gives the `errors`."""

    def __init__(self, *taints, errors=()):
        self.node, self.errors, self.patches = node("a", taints=[THEIRS, *taints]), list(errors), 0
        self.node["metadata"] |= {"uid": "uid-a", "resourceVersion": "1"}
        self.view = SimpleNamespace(pending={"uid-big": pod("big")})
        self.tainter = Tainter(self, SimpleNamespace(check=lambda: None), self.view)
        self._watch()
        self.tainter.take_over()

    async def call(self, method, _path, body=None):
        if method == "PATCH":
            self.patches += 1
            if self.errors:
                raise self.errors.pop(0)
            self.node["spec"] |= body["spec"]
            self._watch()
        return self.node

    def _watch(self):
        self.tainter.note_node(self.node | {OUR_TAINTS: our_taints(self.node)}, deleted=False)

    def nominate(self, scheduler="other", seconds=60):
        nominee = Nominee("default/big", "uid-big", "a", now() + seconds * SECOND)
        return self.tainter.nominate([Order(SimpleNamespace(scheduler=scheduler), 0, "a", (), {}, 0, (nominee,))])

    def holders(self, nominees=(), then=lambda: None):
        """Whose taints the node has once these are put on, and after `then`."""

        async def run():
            await self.tainter.taint(nominees, now() + 60 * SECOND)
            before = list(our_taints(self.node))
            then()
            clearing = asyncio.create_task(self.tainter.keep_clearing())
            for _ in range(20):
                await asyncio.sleep(0)
            clearing.cancel()
            return before, list(our_taints(self.node))

        return asyncio.run(run())


def waits_for(cause):
    return SimpleNamespace(uid="uid-big", rejections={cause: 1})


def test_nothing_is_tainted_where_we_are_the_only_scheduler():
    rig = Rig()
    assert rig.nominate(scheduler=None) == []

    rig.view.pending["uid-theirs"] = pod("theirs", schedulerName="other")
    assert len(rig.nominate(scheduler=None)) == 1


def test_the_taint_stays_while_the_pod_waits_for_its_room():
    rig, wait = Rig(), waits_for("held room not yet free")

    assert rig.holders(rig.nominate(), lambda: rig.tainter.note_wait(wait)) == (["uid-big"], ["uid-big"])


@pytest.mark.parametrize("end", ["bound", "given up", "refused", "expired"])
def test_it_comes_off_and_leaves_other_taints_alone(end, monkeypatch):
    rig = Rig()
    nominees = rig.nominate()
    then = {
        "bound": rig.view.pending.clear,
        "given up": lambda: rig.tainter.note_wait(waits_for("insufficient cpu")),
        "refused": lambda: rig.tainter.give_up(nominees),
        "expired": lambda: monkeypatch.setattr(module, "now", lambda: nominees[0].until),
    }

    assert rig.holders(nominees, then[end]) == (["uid-big"], [])
    assert rig.node["spec"]["taints"] == [THEIRS]


def test_an_earlier_binders_taints_are_taken_over():
    soon = now() // SECOND + 60
    spoiled = taint_for("uid-spoiled", 0) | {"value": "x"}
    rig = Rig(taint_for("uid-big", soon), taint_for("uid-gone", soon), spoiled)

    assert rig.holders() == (["uid-big", "uid-gone", "uid-spoiled"], ["uid-big"])


def test_a_conflict_is_retried():
    rig = Rig(errors=[ApiError(409, "changed")])

    assert (rig.holders(rig.nominate())[0], rig.patches) == (["uid-big"], 2)


def test_a_missing_right_is_reported_once_and_stops_nothing(caplog):
    rig = Rig(errors=[ApiError(403, "forbidden")] * 2)
    asyncio.run(rig.tainter.taint(rig.nominate(), now() + 60 * SECOND))
    asyncio.run(rig.tainter.taint(rig.nominate(), now() + 60 * SECOND))

    assert (rig.patches, caplog.text.count("topostream-tainter")) == (2, 1)


@pytest.mark.parametrize("others", [[], [THEIRS]])
def test_the_engine_is_not_shown_them(others):
    plain = node("a", taints=others) if others else node("a")

    assert trimmed(node("a", taints=[*others, taint_for("uid-big", 1)])) == trimmed(plain)


def test_a_pod_that_takes_over_tainted_room_gets_a_taint_of_its_own():
    assert len(Rig(taint_for("uid-earlier", 0)).nominate(scheduler=None)) == 1


def test_the_late_deletion_of_an_earlier_node_of_that_name_hides_no_taint():
    rig = Rig(taint_for("uid-gone", 0))
    rig.tainter.note_node({"metadata": {"name": "a", "uid": "uid-of-the-old-a"}}, deleted=True)

    assert rig.holders() == (["uid-gone"], [])
