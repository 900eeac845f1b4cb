"""Has a plan's pods evicted: all of them, or as few as can be."""

from collections.abc import Sequence

from connectors.kubernetes import pods
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.lease import Lease
from connectors.trouble import Backoff
from streams.agents.clock import now
from streams.binding.orders import Order
from streams.model.pod import has_finished


class Evictor:
    def __init__(self, api: Api, lease: Lease) -> None:
        self._api, self._lease = api, lease

    async def carry_out(self, plan: Sequence[Order]) -> dict[str, str]:
        """Gives why each pod that stays does so, by UID.

        Kubernetes cannot evict several pods as one, so the API server is first asked if it would evict each.
        """
        for dry_run in (True, False) if len(plan) > 1 else (False,):
            for done, order in enumerate(plan):
                if refusal := await self._evict(order, dry_run):
                    staying = (each.decision.uid for each in plan[0 if dry_run else done :])
                    because = f"{order.decision.pod}, of the same plan, was not evicted"
                    return dict.fromkeys(staying, because) | {order.decision.uid: refusal}
        return {}

    async def is_leaving(self, order: Order) -> bool:
        """False also if the API server cannot tell us."""
        try:
            pod = await pods.read(self._api, order.decision.pod, order.decision.uid)
        except ApiError:
            return False
        return pod is None or has_finished(pod) or bool(pod["metadata"].get("deletionTimestamp"))

    async def _evict(self, order: Order, dry_run: bool) -> str | None:
        """None if the pod is leaving or gone, or else the refusal."""
        refusal, backoff = "its deadline had passed", Backoff()
        while now() < order.deadline:
            try:
                self._lease.check()
                await pods.evict(self._api, pods.named(order.decision.pod, order.decision.uid), dry_run)
                return None
            except ApiError as error:
                # A 404 or 409 means that it has gone, and a lost reply may have been a yes. The pod will show.
                if await self.is_leaving(order):
                    return None
                refusal = str(error)
                if _is_final(error):
                    break
            await backoff.pause()
        return refusal


def _is_final(error: ApiError) -> bool:
    if error.status == 429:  # or else we are being throttled
        return "disruption budget" in str(error)
    return error.status == 500 or not (error.passing or error.status == 409)
