"""The binder's writes for each pod: its Binding, its PodScheduled condition, its nomination and its Events."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from time import monotonic

import orjson

from connectors.kubernetes import events, pods
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.lease import Lease
from connectors.kubernetes.retrying import pause_after, until_answered
from connectors.trouble import Backoff, Outage
from streams.agents.clock import now_text
from streams.agents.resource_claim_writer import ResourceClaimWriter
from streams.agents.volume_writer import VolumeWriter
from streams.agents.watch_check import WatchCheck
from streams.binding.claim_orders import ClaimOrder
from streams.binding.failure import Failure
from streams.binding.orders import Order
from streams.binding.stamp import is_superseded, stamped
from streams.binding.view import LAG_SECONDS, View
from streams.model import Decision, Json
from streams.model.decision import GANG_NOT_READY, OVER_QUOTA
from streams.model.dra.allocation import describe_claims
from streams.model.dra.extended import EXTENDED_STATUS, extended_status
from streams.model.fields import dig
from streams.model.koordinator.allocation import describe_devices
from streams.model.pod import bound_node, has_finished

_REQUESTS_AT_ONCE = 32
_BIND_ATTEMPTS = 4
_THROTTLED_RETRIES = 10  # as in client-go; the API client makes the wait before each
_VIEW_POLL_SECONDS = 0.02
_REPORTS_PER_SECOND = 50
_REPORTS_PER_SECOND_WHILE_BINDING = 5
_MOST_EVENTS_QUEUED = 10_000
_NO_NODE_WOULD_HELP = {GANG_NOT_READY: "GangNotReady", OVER_QUOTA: "OverQuota"}
_GATE_IS_OFF = f"the API server dropped the pod's {EXTENDED_STATUS}; it needs the feature gate DRAExtendedResource"


class PodWriter:
    def __init__(
        self, api: Api, lease: Lease, view: View, check: WatchCheck, estimate_for: Callable[[str], str] = lambda _: ""
    ) -> None:
        """`estimate_for` takes a UID, and gives the pod's expected start in words, if it has one."""
        self._api, self._lease, self._view, self._check, self._estimate_for = api, lease, view, check, estimate_for
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._volumes = VolumeWriter(api, lease, view)
        self._claims = ResourceClaimWriter(api, lease, view, self._requests)
        self.note_change = self._claims.note_change
        self._binding: dict[str, asyncio.Event] = {}  # by UID; set when that bind has finished
        self.unfinished_binds = 0  # One that was cancelled counts for ever, since its Binding may still land.
        self._turn, self._nominees_turn = asyncio.Lock(), asyncio.Lock()
        self._events: deque[Json] = deque(maxlen=_MOST_EVENTS_QUEUED)
        self._has_events = asyncio.Event()
        self._outage = Outage("updating pods")
        self._event_outage = Outage("posting Events")

    async def bind(self, order: Order, step_aside: Callable[[], None] = lambda: None) -> Failure | bool:
        """Returns True if we bound the pod, and False if it was already bound or gone.

        After it returns a Failure, no Binding for this decision can take effect, so others may have its devices.
        `step_aside` is called before a long wait for the devices of its resource claims.
        """
        decision = order.decision
        async with self._alone_with(decision.uid):
            if self._view.is_assumed(decision.uid):
                # An earlier decision has bound it, or found it gone. Assuming it anew would free the room that it has.
                return False
            if (result := await self._attempt(order, step_aside)) is True:
                return True
            claims = self._claims.keys_of(decision)
            if isinstance(result, Failure):
                message = f"Binding to {order.node} failed: {result.message}"
                if await self._mark(decision, "SchedulerError", message, must_write=bool(claims)):
                    await self._claims.undo(decision, claims)
                    self._view.forget(decision.uid)
                    return result
            if claims and (decision.uid in self._view.claim_orders or self._claims.left_over(decision)):
                await self._undo_if_ended(decision, claims)
            return False  # The pod stays assumed until the view shows where it is.

    async def report_waiting(self, decision: Decision) -> None:
        """Autoscalers add nodes for the pods whose reason is exactly Unschedulable, unless they are nominated."""
        node = decision.nominated_node if self._view.has_node(decision.nominated_node or "") else None
        # Until a change of nomination is written they act on a wrong one, so it does not wait behind other reports.
        is_change = node != pods.nominated_node(self._view.pending.get(decision.uid, {}))
        is_urgent = is_change or self._claims.left_over(decision)
        await self._wait_for_turn(self._nominees_turn if is_urgent else self._turn)
        reason = _NO_NODE_WOULD_HELP.get(decision.reason or "", "Unschedulable")
        await self._mark(decision, reason, str(decision.message), node)
        if not self._claims.left_over(decision):
            return
        # A bind was cut short, and the pod cannot use what it got. kube-scheduler's PostFilter frees that too.
        async with self._alone_with(decision.uid):
            claims = self._claims.left_over(decision)
            if claims and await self._mark(decision, reason, str(decision.message), node, must_write=True):
                await self._claims.undo(decision, claims)

    def add_event(self, reason: str, message: str, decision: Decision) -> None:
        self.queue_event(events.about_pod(pods.named(decision.pod, decision.uid), reason, message, decision.time))

    def queue_event(self, event: Json) -> None:
        self._events.append(event)
        self._has_events.set()

    async def post_events(self) -> None:
        """Best effort: Events are only for people, so a burst may push older ones out of the queue."""
        while await self._has_events.wait():
            while self._events:
                await self._wait_for_turn(self._turn)
                try:
                    await events.post(self._api, self._events.popleft())
                    self._event_outage.ended()
                except ApiError as error:
                    if not error.is_transient and error.status != 409:  # An earlier binder has posted it.
                        self._event_outage.failed(str(error))
            self._has_events.clear()

    @asynccontextmanager
    async def _alone_with(self, uid: str) -> AsyncIterator[None]:
        while earlier := self._binding.get(uid):
            await earlier.wait()
        self._binding[uid] = asyncio.Event()
        self.unfinished_binds += 1
        try:
            yield
            self.unfinished_binds -= 1
        finally:
            self._view.end_bind(uid)
            self._binding.pop(uid).set()

    async def _attempt(self, order: Order, step_aside: Callable[[], None]) -> Failure | bool:
        decision = order.decision
        assumed = await self._assume(order)
        if isinstance(assumed, dict) and order.volumes:
            if trouble := await self._volumes.bind(order):
                return Failure("volume", trouble)
            assumed = await self._assume(order)  # Binding the volumes may have taken minutes, so check again.
        if not isinstance(assumed, dict):
            return assumed or False
        if claims := self._view.claim_orders.get(decision.uid, ()):
            if unreserved := await self._claims.reserve(decision, step_aside):
                return unreserved
            if not (assumed := self._view.pending.get(decision.uid)):
                return False
        if (result := await self._send_binding(order, assumed, claims)) is True:
            self._claims.note_bound(claims)
            self.add_event("Scheduled", _assignment(order, claims), decision)
            if not any(each.requests for each in claims):  # An earlier attempt may have been on a node that needed one.
                await self._claims.discard_extended(decision)
        return result

    async def _send_binding(self, order: Order, pod: Json, claims: tuple[ClaimOrder, ...]) -> Failure | bool:
        decision, failure = order.decision, Failure("api", "the pod kept changing")
        statuses: list[int] = []  # of the failed attempts
        while len(statuses) < _BIND_ATTEMPTS + min(statuses.count(429), _THROTTLED_RETRIES):
            if is_superseded(decision, pods.condition_message(pod)):
                return Failure("api", "an earlier binder had given up on it")
            try:
                async with self._requests:
                    if isinstance(named := await self._name_extended_claim(pod, claims), Failure):
                        return named
                    self._lease.check()
                    if conflict := self._view.recheck(decision.uid):
                        return Failure("fence", conflict)
                    if lost := self._view.unreserved_claim(decision.uid):
                        return Failure("claim", lost)
                    await pods.bind(self._api, named, order.node, order.annotations(pod))
                return True
            except ApiError as error:
                failure = Failure("api", str(error))
                statuses.append(error.status)
                if not error.is_transient and error.status != 409:
                    return failure
            # Either the bind took effect or the pod changed. Only the API server knows which.
            current = await self._persist(lambda: pods.read(self._api, decision.pod, decision.uid))
            if current and bound_node(current) == order.node:
                return True
            if not (pending := _if_pending(current)):
                return False
            pod = pending
        return failure

    async def _name_extended_claim(self, pod: Json, claims: tuple[ClaimOrder, ...]) -> Json | Failure:
        """Tells the kubelet which claim serves the pod's extended resources, if any does. Returns the pod."""
        claim = next((each for each in claims if each.requests), None)
        if not (claim or dig(pod, "status", EXTENDED_STATUS)):
            return pod
        self._lease.check()
        status = extended_status(claim.name, claim.requests) if claim else {EXTENDED_STATUS: None}
        pod = await pods.patch_status(self._api, pod, status)
        return Failure("claim", _GATE_IS_OFF) if claim and not dig(pod, "status", EXTENDED_STATUS) else pod

    async def _undo_if_ended(self, decision: Decision, claims: list[str]) -> None:
        """The controller would free the devices too, but it leaves a finalizer that has no allocation."""
        if not self._view.is_bound(decision.uid):
            pod = await self._persist(lambda: pods.read(self._api, decision.pod, decision.uid))
            if not pod or has_finished(pod):
                await self._claims.undo(decision, claims)

    async def _assume(self, order: Order) -> Json | Failure | None:
        """Assumes the pod on its node once the view shows the grant to be free. None if it is bound or gone."""
        decision, deadline, asked = order.decision, monotonic() + LAG_SECONDS, False
        while not self._view.is_bound(decision.uid):
            conflict = "the binder's watch has not shown the pod"
            if pod := self._view.pending.get(decision.uid):
                if is_superseded(decision, pods.condition_message(pod)):
                    return Failure("api", "an earlier binder had given up on it")
                if not self._check.has_passed:
                    await self._check.run(decision.uid)
                    deadline = monotonic() + LAG_SECONDS
                    continue
                if not (refusal := self._view.assume(decision.uid, order.node, order.allocations, order.claims)):
                    return pod
                conflict = refusal
            elif not asked:
                asked = True
                if not await self._read_pending(decision):
                    break
                continue
            if monotonic() > deadline:
                return Failure("fence", conflict)
            await asyncio.sleep(_VIEW_POLL_SECONDS)
        return None

    async def _mark(
        self, decision: Decision, reason: str, message: str, nominated: str | None = None, must_write: bool = False
    ) -> bool:
        """Stamps the decision into the pod's condition. False if the pod is bound or gone.

        `must_write` changes the pod even if it has the stamp. An earlier binder may have gone on to a later decision,
        whose Binding must not take effect once the pod's claims are undone.
        """
        pod = self._view.pending.get(decision.uid) or await self._read_pending(decision)
        backoff = Backoff()
        while pod and (not (is_stamped := is_superseded(decision, pods.condition_message(pod))) or must_write):
            try:
                self._lease.check()
                if not is_stamped:
                    text = stamped(message, decision)
                    await pods.mark_unscheduled(self._api, pod, reason, text, decision.time, nominated)
                    estimate = self._estimate_for(decision.uid) if decision.type == "unschedulable" else ""
                    self.add_event("FailedScheduling", events.joined(message, estimate), decision)
                elif not await pods.probe(self._api, pod, now_text()):
                    await backoff.pause()
                    continue
                self._outage.ended()
                break
            except ApiError as error:
                if error.status not in (404, 409):
                    await pause_after(error, self._outage, backoff)
            pod = await self._read_pending(decision)
        return pod is not None

    async def _read_pending(self, decision: Decision) -> Json | None:
        return _if_pending(await self._persist(lambda: pods.read(self._api, decision.pod, decision.uid)))

    async def _persist(self, request: Callable[[], Awaitable[Json | None]]) -> Json | None:
        async def in_turn() -> Json | None:
            async with self._requests:
                return await request()

        return await until_answered(in_turn, self._outage)

    async def _wait_for_turn(self, turn: asyncio.Lock) -> None:
        """Rate-limits the writes that share this lock. The rate is lower while there are pods to bind."""
        async with turn:
            is_binding = len(self._binding) > self._volumes.waiting + self._claims.waiting
            await asyncio.sleep(1 / (_REPORTS_PER_SECOND_WHILE_BINDING if is_binding else _REPORTS_PER_SECOND))


def _assignment(order: Order, claims: tuple[ClaimOrder, ...]) -> str:
    granted = describe_devices(order.decision.devices) if order.decision.devices else ""
    claimed = describe_claims(orjson.loads(each.allocation.source) for each in claims)
    devices = " + ".join(filter(None, (granted, claimed)))
    return f"Assigned {order.decision.pod} to {order.node}" + (f" with {devices}" if devices else "")


def _if_pending(pod: Json | None) -> Json | None:
    return pod if pod and not bound_node(pod) and not has_finished(pod) else None
