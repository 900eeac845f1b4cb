"""Replies that a healthy API server will not give on demand. tests/live has the real ones."""

import asyncio
from types import SimpleNamespace

import pytest

from connectors.kubernetes.api import ApiError
from streams.agents.clock import now
from streams.agents.evictor import Evictor
from streams.binding.orders import Nominee, Order
from streams.model.instants import SECOND
from tests.support.objects import changed, running

BUDGET = ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")
THROTTLED = ApiError(429, "Too many requests")


class FaultyApi:
    """Answers evictions from a script; None is a yes."""

    def __init__(self, *replies, pod=running):
        self.replies, self.pod, self.asked = list(replies), pod, []

    async def call(self, method, path, body=None, query=None):
        if method == "GET":
            return self.pod(path.rpartition("/")[2])
        name = path.split("/")[6]
        is_dry_run = bool(query or body.get("deleteOptions", body).get("dryRun"))
        self.asked.append(f"mark {name}" if method == "PATCH" else name + "?" * is_dry_run)
        if reply := self.replies.pop(0):
            raise reply
        return {}


def refusals(api, names="x", seconds_left=600, reason="defragment"):
    shared = {"reason": reason, "node": "a", "for_pod": "default/big"}
    decisions = (SimpleNamespace(pod=f"default/{name}", uid=f"uid-{name}", **shared) for name in names)
    plan = [Order(decision, 0, "a", (), {}, now() + seconds_left * SECOND) for decision in decisions]
    return asyncio.run(Evictor(api, SimpleNamespace(check=lambda: None)).carry_out(plan))


def gone(_):
    raise ApiError(404, "not found")


def terminating(name):
    return changed(running(name), "metadata.deletionTimestamp", "2026-01-01T00:00:30Z")


@pytest.mark.parametrize("reply", [BUDGET, ApiError(403, "forbidden"), ApiError(500, "more than one budget")])
def test_a_refusal_is_final(reply):
    assert refusals(FaultyApi(reply)) == {"uid-x": (str(reply), True)}


@pytest.mark.parametrize("reply", [THROTTLED, ApiError(503, "down"), ApiError(409, "conflict"), ApiError(0, "lost")])
def test_a_passing_fault_is_retried(reply):
    api = FaultyApi(reply, None)

    assert (refusals(api), api.asked) == ({}, ["x", "x"])


@pytest.mark.parametrize(("status", "pod"), [(404, gone), (0, terminating)])
def test_a_pod_that_proves_to_be_leaving_counts_as_evicted(status, pod):
    assert refusals(FaultyApi(ApiError(status, "no"), pod=pod)) == {}


def test_nothing_is_asked_after_the_deadline():
    assert refusals(FaultyApi(), seconds_left=0) == {"uid-x": ("its deadline had passed", False)}


@pytest.mark.parametrize(
    ("yeses", "asked", "staying"), [(2, "x? y? z?", "xyz"), (4, "x? y? z? x y", "yz")], ids=["dry run", "for real"]
)
def test_a_refusal_stops_the_rest_of_the_plan(yeses, asked, staying):
    api = FaultyApi(*[None] * yeses, BUDGET)

    assert sorted(refusals(api, "xyz")) == [f"uid-{name}" for name in staying]
    assert api.asked == asked.split()


@pytest.mark.parametrize("reason", ["preempt", "reclaim"])
def test_a_preempted_pod_is_marked_only_once_it_is_known_that_it_may_be_deleted(reason):
    willing, unwilling = FaultyApi(None, None, None), FaultyApi(ApiError(403, "a webhook says no"))

    assert (refusals(willing, reason=reason), willing.asked) == ({}, ["x?", "mark x", "x"])
    assert (list(refusals(unwilling, reason=reason)), unwilling.asked) == (["uid-x"], ["x?"])


@pytest.mark.parametrize(
    ("replies", "denied"),
    [
        ([None, None], None),
        ([THROTTLED, None, None], None),
        ([None, ApiError(403, "denied")], "default/q"),
        ([ApiError(500, "the webhook is down"), None], "default/p"),
        ([ApiError(409, "already assigned"), None], "default/p"),
    ],
)
def test_each_binding_is_tried_as_a_dry_run(replies, denied):
    nominees = tuple(Nominee(f"default/{name}", f"uid-{name}", "a", 0) for name in "pq")
    api, order = FaultyApi(*replies), Order(None, 0, "a", (), {}, now() + 600 * SECOND, nominees)
    denial = asyncio.run(Evictor(api, None).try_bindings(order))

    assert (denial and denial.nominee.pod, set(api.asked), api.replies) == (denied, {"p?", "q?"}, [])
