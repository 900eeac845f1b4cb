"""A search that may have missed something does not claim that there is nothing."""

import pytest

import topostream
from streams.allocation.gangs import gang_placer
from streams.allocation.gangs.arrangements import Effort
from streams.descheduler import move_search
from tests.support.jobs import ZONE, away_from, near, term
from tests.support.mixed_gangs import tight_gang
from tests.support.moves import blocked_by, descheduled, in_the_way, moves, reasons
from tests.support.objects import (
    GPU,
    changed,
    device,
    hint,
    json_lines,
    node,
    pod,
    replica,
    running,
    server,
    unit,
)

IN_VAIN = "Waiting alone will not help"


@pytest.fixture
def explained(write):
    return lambda name, *items: topostream.explain(name, write(json_lines(*items)))


def test_a_tight_gang_is_told_which_pod_to_wait_for(explained):
    found = explained("mix-0", *tight_gang(), running("big", "n0", more={"cpu": 40}), running("idle", "n1"))

    assert (found.remedies[0].kind, found.remedies[0].pods) == ("end", ("default/big",))
    assert IN_VAIN not in str(found.notes)


def test_a_gang_whose_search_gave_up_is_not_called_hopeless(explained, monkeypatch):
    monkeypatch.setattr(gang_placer, "Effort", lambda: Effort(steps=5))
    notes = str(explained("mix-0", *tight_gang()).notes)

    assert "may fit as things are" in notes
    assert IN_VAIN not in notes


def test_a_gang_that_can_never_fit_is_told_so(explained):
    assert IN_VAIN in str(explained("mix-0", *tight_gang()[1:]).notes)


def test_a_rule_that_is_hidden_behind_a_lack_of_room(explained):
    nodes = node("a", labels={ZONE: "z"}, room={GPU: 1}), node("b", labels={ZONE: "z"})
    pods = running("full", more={GPU: 1}), running("rival", "b", labels={"app": "rival"})
    found = explained("p", *nodes, *pods, pod("p", {GPU: 1}, affinity=away_from(term("rival", ZONE))))

    assert found.remedies[0].pods == ("default/full", "default/rival")


def test_a_pod_that_waits_for_another_to_start_is_not_told_that_waiting_is_in_vain(explained):
    (note,) = explained("p", node(), pod("p", affinity=near(term("friend")))).notes

    assert "the start of one that its affinity or spread needs" in note


def test_the_device_search_on_a_large_node_whose_groups_straddle_numa_nodes(explained):
    units = [unit("gpu", minor, {"pcieID": f"g{minor // 2}", "nodeID": minor % 2}) for minor in range(12)]
    asking = pod("p", {GPU: 2}, hint(gpu={"requiredTopologyScope": "PCIe"}))
    found = explained("p", node(), changed(device(), "spec.devices", units), asking)

    assert found.rejections == {"device search gave up": 1}
    assert "the search gave up" in found.misses[0].message
    assert IN_VAIN not in str(found.notes)


def test_the_move_search_at_its_limit(monkeypatch):
    monkeypatch.setattr(move_search, "MOST_REHEARSALS", 0)

    assert "the search gave up" in reasons(descheduled(*blocked_by(in_the_way())))["big"]


def test_the_move_search_when_a_pod_is_in_the_way_only_by_a_rule():
    rival = replica("rival", labels={"app": "rival"}, annotations={"scheduling.koordinator.sh/eviction-cost": "5"})
    big = pod("big", {GPU: 2}, affinity=away_from(term("rival")))
    cluster = descheduled(*server("a", "gg"), *server("b", "g"), in_the_way(), rival, big)

    assert moves(cluster) == []
    assert "does not try every way" in reasons(cluster)["big"]


def test_a_pod_that_its_own_rule_keeps_in_place_is_not_said_to_be_able_to_move():
    shy = in_the_way(affinity=away_from(term("rival")))
    cluster = descheduled(*blocked_by(shy, running("rival", "b", labels={"app": "rival"})))

    assert reasons(cluster)["x"].startswith("no other node")
