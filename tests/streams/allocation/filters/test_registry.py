"""A new rule works once it is listed, as docs/internals.md says."""

import pytest

from streams.allocation import Cause, Hint
from streams.allocation.filters import registry
from streams.model.selectors import equal_to
from tests.support.objects import node, pod
from tests.support.scenario import Cluster, placed

GOOD = {"driver": "new"}


@pytest.mark.parametrize("hints", [(Hint.NODE_CHANGE,), (Hint.NODE_CHANGE, Hint.POD_EDIT)])
def test_a_pod_that_a_new_filter_rejects_is_retried_when_room_is_freed(monkeypatch, hints):
    def filter_nodes(rules, table):
        yield Cause("driver too old", *hints), ~table.matching(equal_to(GOOD))

    monkeypatch.setattr(registry, "NODE_FILTERS", (*registry.NODE_FILTERS, filter_nodes))
    first = pod("first", {"cpu": 4})
    cluster = Cluster(node("a"), node("b", labels=GOOD, room={"cpu": 4}), first)
    cluster.add(pod("second", {"cpu": 4}))

    assert cluster.last.rejections == {"driver too old": 1, "insufficient cpu": 1}
    assert placed(cluster.delete(first)) == {"second": "b"}


@pytest.mark.parametrize("points", [1, 2**18, 2**40])
def test_a_new_score_of_any_size_prefers_its_node(monkeypatch, points):
    def score_nodes(rules, table):
        return points * table.matching(equal_to(GOOD))

    monkeypatch.setattr(registry, "NODE_SCORES", (*registry.NODE_SCORES, score_nodes))

    assert placed(Cluster(node("a"), node("b", labels=GOOD)).add(pod("p", {"cpu": 1}))) == {"p": "b"}
