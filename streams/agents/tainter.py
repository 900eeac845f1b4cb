"""Taints a node while room is cleared on it, if another scheduler could take that room.

Other schedulers do not know of our holds, and kube-scheduler honours only its own nominations. It also sees a victim
end before we do, so without the taint the victim's replacement would get the room.
"""

import asyncio
from collections.abc import Sequence
from urllib.parse import quote

from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.lease import Lease
from connectors.kubernetes.taints import OUR_TAINTS, holder_of, taint_for
from connectors.trouble import Backoff, log
from streams.agents.clock import now
from streams.allocation import HELD_ROOM
from streams.binding.orders import Nominee, Order
from streams.binding.view import View
from streams.model import Decision, Json
from streams.model.instants import SECOND
from streams.model.pod import scheduler_of

_NODES_AT_ONCE = 32
_CHECK_SECONDS = 0.5
_PATIENCE = 10 * SECOND  # for a change that has no deadline of its own


class Tainter:
    def __init__(self, api: Api, lease: Lease, view: View) -> None:
        self._api, self._lease, self._view = api, lease, view
        self._holds: dict[str, tuple[str, int]] = {}  # by the pod's UID: its node, and when the hold ends
        # By the Node's UID, since a namesake's deletion may be seen late: its name, and its taints.
        self._tainted: dict[str, tuple[str, dict[str, int]]] = {}
        self._has_work = asyncio.Event()
        self._requests = asyncio.Semaphore(_NODES_AT_ONCE)
        self._has_warned = self._is_active = False

    def note_node(self, item: Json, deleted: bool) -> None:
        self._tainted.pop(uid := item["metadata"]["uid"], None)
        if taints := not deleted and item.get(OUR_TAINTS):
            self._tainted[uid] = item["metadata"]["name"], taints
            if self._is_active:
                self._adopt(*self._tainted[uid])

    def take_over(self) -> None:
        self._is_active = True
        for node, taints in self._tainted.values():
            self._adopt(node, taints)

    def note_wait(self, decision: Decision) -> None:
        """If the pod now waits for anything but its held room, the engine has given that room up."""
        if decision.uid in self._holds and HELD_ROOM not in (decision.rejections or ()):
            self._holds[decision.uid] = "", 0

    def nominate(self, plan: Sequence[Order]) -> list[Nominee]:
        """One nominee for each node that must be tainted for this plan. None are if we are the only scheduler."""
        nominees, pending = plan[0].nominees, self._view.pending
        if not nominees:
            return []
        names = set(map(scheduler_of, pending.values()))
        takes_over = not {name for name, _ in self._tainted.values()}.isdisjoint(each.node for each in nominees)
        if len(names) < 2 and not takes_over and not any(order.decision.scheduler for order in plan):
            return []
        chosen = list({each.node: each for each in nominees}.values())
        self._holds |= {each.uid: (each.node, each.until) for each in chosen}
        self._has_work.set()
        return chosen

    def give_up(self, nominees: Sequence[Nominee]) -> None:
        for each in nominees:
            if self._holds.get(each.uid) == (each.node, each.until):
                self._holds[each.uid] = "", 0

    async def taint(self, nominees: Sequence[Nominee], deadline: int = 0) -> None:
        """If a node cannot be tainted the evictions still go ahead, since the race may be won."""
        deadline = deadline or now() + _PATIENCE
        await asyncio.gather(*(self._update(each.node, [each.uid], deadline) for each in nominees))

    async def keep_clearing(self) -> None:
        """Takes each taint off once its pod is bound or gone, or its hold has ended."""
        while await self._has_work.wait():
            stale = [node for node, uids in self._tainted.values() if not all(self._stands(uid, node) for uid in uids)]
            cleared = await asyncio.gather(*(self._update(node, [], now() + _PATIENCE) for node in stale))
            await asyncio.sleep(_CHECK_SECONDS if all(cleared) else _PATIENCE / SECOND)
            self._holds = {uid: hold for uid, hold in self._holds.items() if uid in self._view.pending}
            if not (self._holds or self._tainted):
                self._has_work.clear()

    def _adopt(self, node: str, taints: dict[str, int]) -> None:
        """A taint that an earlier binder left stays for as long as it would have."""
        for uid, until in taints.items():
            self._holds.setdefault(uid, (node, until * SECOND))
        self._has_work.set()

    def _stands(self, uid: str, node: str) -> bool:
        held_on, until = self._holds.get(uid, ("", 0))
        return held_on == node and now() < until and uid in self._view.pending

    async def _update(self, node: str, more: list[str], deadline: int) -> bool:
        """Leaves the node with those of our taints that still stand, of the ones that it has and `more`."""
        path, backoff = f"/api/v1/nodes/{quote(node, safe='')}", Backoff()
        while now() < deadline:
            try:
                async with self._requests:
                    item = await self._api.call("GET", path)
                    present = item.get("spec", {}).get("taints") or []
                    if (wanted := self._wanted(node, present, more)) != present:
                        # The list is replaced whole, so the version guards against losing another's change.
                        version = {"resourceVersion": item["metadata"]["resourceVersion"]}
                        self._lease.check()
                        await self._api.call("PATCH", path, {"metadata": version, "spec": {"taints": wanted}})
                return True
            except ApiError as error:
                if not error.is_transient and error.status != 409:
                    self._warn(node, error)
                    break
            await backoff.pause()
        return False

    def _wanted(self, node: str, present: list[Json], more: list[str]) -> list[Json]:
        uids = sorted(uid for uid in {*map(holder_of, present), *more} if self._stands(uid, node))
        ours = [taint_for(uid, -(-self._holds[uid][1] // SECOND)) for uid in uids]
        return [each for each in present if not holder_of(each)] + ours

    def _warn(self, node: str, error: ApiError) -> None:
        if error.status != 404 and not self._has_warned:
            self._has_warned = True
            advice = "config/manifests/rbac.yaml has the role topostream-tainter"
            log.warning("cannot change the taints of %s (%s), so held room may be lost; %s", node, error, advice)
