"""Evicts all the pods of a plan. If one is refused, it evicts as few of the others as it can."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from connectors.kubernetes import pods
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.lease import Lease
from connectors.trouble import Backoff
from streams.agents.clock import now, now_text
from streams.binding.orders import Nominee, Order
from streams.model import Decision
from streams.model.decision import HALF_BOUND, OVERRUN, PREEMPT, RECLAIM
from streams.model.pod import has_finished

_PREEMPTED_AT_ONCE = 32  # one at a time, a large gang's victims would miss the deadline
_PREEMPTING = PREEMPT, RECLAIM, OVERRUN  # For these reasons a pod is deleted, whatever its disruption budget allows.


class Stay(NamedTuple):
    why: str
    refused: bool = False  # the API server refused this pod itself


class Denial(NamedTuple):
    nominee: Nominee
    why: str


class Evictor:
    def __init__(self, api: Api, lease: Lease) -> None:
        self._api, self._lease = api, lease

    async def try_bindings(self, first: Order) -> Denial | None:
        """Tries the Binding of each pod that a plan is for, as a dry run. A denied one would make the plan vain."""
        for start in range(0, len(first.nominees), _PREEMPTED_AT_ONCE):
            some = first.nominees[start : start + _PREEMPTED_AT_ONCE]
            denials = await asyncio.gather(*(self._try_binding(each, first.deadline) for each in some))
            if denial := next(filter(None, denials), None):
                return denial
        return None

    async def carry_out(self, plan: Sequence[Order]) -> dict[str, Stay]:
        """Returns why each pod that was not evicted stays, by UID.

        Kubernetes cannot evict several pods atomically, so each eviction is first tried as a dry run.
        """
        preempts = plan[0].decision.reason in _PREEMPTING
        width = _PREEMPTED_AT_ONCE if preempts or plan[0].decision.reason == HALF_BOUND else 1
        # Preemption marks a pod before deleting it. The dry run keeps the mark off a pod that would stay.
        for dry_run in (True, False) if len(plan) > 1 or preempts else (False,):
            for first in range(0, len(plan), width):
                some = plan[first : first + width]
                answers = zip(some, await asyncio.gather(*(self._evict(each, dry_run) for each in some)), strict=True)
                if refused := [(order.decision, stay) for order, stay in answers if stay]:
                    staying = (each.decision.uid for each in plan[0 if dry_run else first + width :])
                    because = Stay(f"{refused[0][0].pod}, of the same plan, was not evicted")
                    return dict.fromkeys(staying, because) | {decision.uid: stay for decision, stay in refused}
        return {}

    async def is_leaving(self, order: Order) -> bool:
        """Whether the pod is terminating or gone. False if the API server cannot tell us."""
        try:
            pod = await pods.read(self._api, order.decision.pod, order.decision.uid)
        except ApiError:
            return False
        return pod is None or has_finished(pod) or bool(pod["metadata"].get("deletionTimestamp"))

    async def _try_binding(self, nominee: Nominee, deadline: int) -> Denial | None:
        """Past the deadline it returns None, since nothing is evicted by then."""
        backoff = Backoff()
        while now() < deadline:
            try:
                await pods.try_binding(self._api, pods.named(nominee.pod, nominee.uid), nominee.node)
                break
            except ApiError as error:
                # A 404 or 409 means that the pod has gone or is bound, and a 500 that a webhook has failed.
                if error.status == 500 or not error.is_transient:
                    return Denial(nominee, str(error))
            await backoff.pause()
        return None

    async def _evict(self, order: Order, dry_run: bool) -> Stay | None:
        """Returns the refusal, or None if the pod is terminating or gone."""
        refusal, backoff = Stay("its deadline had passed"), Backoff()
        decision, pod = order.decision, pods.named(order.decision.pod, order.decision.uid)
        while now() < order.deadline:
            try:
                self._lease.check()
                if decision.reason in _PREEMPTING:
                    await pods.preempt(self._api, pod, dry_run, farewell(decision), now_text())
                else:
                    await pods.evict(self._api, pod, dry_run)
                return None
            except ApiError as error:
                # After a 404, a 409 or a lost reply the pod may be leaving all the same, so look at it.
                if await self.is_leaving(order):
                    return None
                refusal = Stay(str(error), refused=True)
                if _is_final(error):
                    break
            await backoff.pause()
        return refusal


def event_reason(decision: Decision) -> str:
    return "Preempted" if decision.reason in _PREEMPTING else "Descheduled"


def farewell(decision: Decision) -> str:
    if decision.reason == PREEMPT:
        return f"Preempted on {decision.node} by {decision.for_pod}, which has a higher priority"
    if decision.reason == RECLAIM:
        why = "this pod ran on borrowed quota, and that pod's team is taking back its guarantee or fair share"
        return f"Reclaimed on {decision.node} for {decision.for_pod}: {why}"
    if decision.reason == OVERRUN:
        return (
            f"Ended on {decision.node}: it started early on held room, and has outrun the time limit that allowed that"
        )
    if decision.reason == HALF_BOUND:
        return f"Evicted from {decision.node}, since its gang stayed half bound past its waiting time"
    gain = "" if decision.for_pod == decision.pod else f", so that {decision.for_pod} can start"
    return f"Evicted from {decision.node} by {decision.reason}{gain}; room is held on {decision.to}"


def _is_final(error: ApiError) -> bool:
    if error.status == 429:  # 429 means either a disruption budget or throttling.
        return "disruption budget" in str(error)
    return error.status == 500 or not (error.is_transient or error.status == 409)
