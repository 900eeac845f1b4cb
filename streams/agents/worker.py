"""One process, with some or all of the roles."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from connectors.kubernetes import rights
from connectors.kubernetes.api import Api, open_api
from connectors.kubernetes.forbidden import ForbiddenKinds
from connectors.kubernetes.kinds import WATCHED
from connectors.kubernetes.lease import Lease, LeaseLost
from connectors.kubernetes.shared_watches import SharedWatches
from connectors.topics.messages import mark_record
from connectors.topics.store import WATCH_SECONDS, LimitChanged, TopicsGone, TopicStore
from connectors.trouble import described, first_cause, log
from streams.agents.allocation_agent import AllocationAgent
from streams.agents.binder import Binder
from streams.agents.cancelling import heeding_cancellation
from streams.agents.clock import now_text
from streams.agents.connectors import new_term, run_connectors
from streams.agents.descheduler_agent import DeschedulerAgent
from streams.agents.hosting import HostFailed
from streams.agents.late_bindings import LateBindings
from streams.agents.live_policy import LivePolicy
from streams.agents.metrics import ACTIVE, READY, STANDBY, STARTING, Metrics
from streams.agents.probes import serve_probes
from streams.agents.simulator import simulate
from streams.agents.state_reading import refuse_a_simulation
from streams.agents.topology_agent import run_topology
from streams.model import Policy

_RESTART_PAUSE_SECONDS = 1
_PARTITIONS_FOR_POOLS = 8

Job = Callable[[], Awaitable[None]]


@dataclass(frozen=True, slots=True, kw_only=True)
class WorkerSettings:
    roles: Sequence[str]
    policy: Policy
    load_policy: Callable[[], Policy] | None  # set if the policy comes from a file
    kubeconfig: str | None
    lease_namespace: str
    replication: int | None
    partitions: int | None
    listen: str | None
    simulate: Sequence[str]
    speed: float | None


class Worker:
    def __init__(self, store: TopicStore, settings: WorkerSettings) -> None:
        self._store, self._settings = store, settings
        self._metrics = Metrics()
        self._status = self._metrics.status
        self._policy = policy = LivePolicy(settings.policy)
        self._status.policy_error = lambda: policy.error
        self._outages = [store.outage]

    async def run(self) -> None:
        """Runs until it is cancelled. Raises Misconfigured for an error that retrying cannot fix."""
        async with AsyncExitStack() as stack:
            self._status.roles = dict.fromkeys(self._settings.roles, STARTING)
            await stack.enter_async_context(serve_probes(self._settings.listen, self._metrics, self._unready))
            work = await self._work(stack)
            while True:
                try:
                    await self._store.reach()
                    await self._persist("creating topics", self._prepare_topics)
                    await heeding_cancellation(partial(self._following_policy, work))
                except* TopicsGone as group:
                    log.warning("%s; making the topics anew, and starting again", first_cause(group))
                except* LimitChanged as group:
                    log.info("%s; starting again", first_cause(group))
                self._status.roles = dict.fromkeys(self._settings.roles, STARTING)
                await asyncio.sleep(3 * WATCH_SECONDS)  # Every other worker must notice that the topics are gone.

    async def _prepare_topics(self) -> None:
        settings, has_pools = self._settings, bool(self._policy.current.pool_label)
        wanted = settings.partitions or (_PARTITIONS_FOR_POOLS if has_pools and not settings.simulate else 1)
        await self._store.prepare(wanted, settings.replication)
        if (count := len(self._store.partitions)) != wanted and (settings.partitions or count == 1):
            advice = "delete them all" if self._store.is_shared else f"delete {self._store.outage.subject}"
            log.warning("the topics keep their %d partitions; to have %d, %s, and their history", count, wanted, advice)
        if {"connectors", "binder"} & set(settings.roles):
            await refuse_a_simulation(self._store)

    async def _work(self, stack: AsyncExitStack) -> Job:
        """All that the worker does for as long as its topics last."""
        store, settings, metrics = self._store, self._settings, self._metrics
        jobs: dict[str, Job] = {
            "topology": partial(run_topology, store, metrics),
            "allocation": AllocationAgent(store, self._policy, metrics).run,
            "descheduler": partial(
                self._policy.rerun, lambda policy: DeschedulerAgent(store, policy, metrics).run(), lambda whole: whole
            ),
            "simulator": self._simulate,
        }
        if not {"connectors", "binder"} & set(settings.roles):
            return partial(self._run_roles, jobs)
        api = await stack.enter_async_context(open_api(settings.kubeconfig))
        self._outages.append(api.outage)
        forbidden, to_bind = ForbiddenKinds(api), rights.TO_BIND if "binder" in settings.roles else []
        await forbidden.find(WATCHED, [*to_bind, *rights.to_lead(settings.lease_namespace)])
        watches = SharedWatches(api, forbidden)
        leased = {"connectors": partial(self._connect, watches), "binder": partial(self._bind, watches)}
        if store.is_shared:
            jobs |= {role: partial(self._contend, api, role, [role], job) for role, job in leased.items()}
            return partial(self._run_roles, jobs)

        async def run_all(lease: Lease) -> None:
            if await lease.is_anothers():
                for role in settings.roles:
                    self._status.set_role(role, STANDBY)
                await lease.until_held()
                self._status.roles |= dict.fromkeys(settings.roles, STARTING)
            # This comes before the connectors' list too, so that the engine counts each pod in its team's quota.
            await LateBindings(api, lease, store.is_shared).rule_out(self._policy.current.scheduler_names)
            await self._forget_sync()
            await self._run_roles(jobs | {role: partial(job, lease) for role, job in leased.items()})

        # With topics of its own, a worker has every role or none. The binder's Lease also keeps out workers on Kafka.
        return partial(self._persist, "leading", partial(self._contend, api, "binder", settings.roles, run_all))

    async def _following_policy(self, job: Job) -> None:
        async with asyncio.TaskGroup() as tasks:
            if load := self._settings.load_policy:
                tasks.create_task(self._policy.follow(load))
            await job()

    async def _run_roles(self, jobs: dict[str, Job]) -> None:
        async with self._store.watched(), asyncio.TaskGroup() as tasks:
            tasks.create_task(self._persist("maintaining the topics", self._store.maintain))
            for role in self._settings.roles:
                tasks.create_task(self._persist(role, jobs[role]))

    async def _contend(
        self, api: Api, name: str, roles: Sequence[str], job: Callable[[Lease], Awaitable[None]]
    ) -> None:
        lease = Lease(api, self._settings.lease_namespace, f"{self._store.prefix}-{name}")
        try:
            await lease.contend(partial(job, lease))
        finally:
            self._status.roles |= dict.fromkeys(roles, STARTING)

    async def _forget_sync(self) -> None:
        """Our topics may be days old. This mark keeps the engine from deciding until the cluster has been listed."""
        async with self._store.writer() as writer:
            for partition in self._store.partitions:
                await writer.send([mark_record("Pod", new_term(), False, now_text())], partition)

    async def _connect(self, watches: SharedWatches, lease: Lease) -> None:
        await self._policy.rerun(
            partial(run_connectors, self._store, watches, lease, self._status),
            lambda policy: (policy.pool_label, policy.scheduler_names),
        )

    async def _bind(self, watches: SharedWatches, lease: Lease) -> None:
        await Binder(self._store, watches, lease, self._metrics, self._policy).run()

    async def _simulate(self) -> None:
        settings = self._settings
        self._status.set_role("simulator", ACTIVE)
        await simulate(self._store, settings.simulate, settings.policy, settings.speed)

    async def _persist(self, name: str, job: Job) -> None:
        """Restarts a role after a failure.

        It reloads from the topics and the API server, so that clears any transient error. The first start waits for
        nothing, since the connectors and the binder share their watches only if they start together.
        """
        while True:
            try:
                return await heeding_cancellation(job)
            except Exception as group:
                error = first_cause(group)
                if not (self._store.is_transient(error) or isinstance(error, LeaseLost | HostFailed)):
                    raise
                if not self._store.outage.cause:
                    log.warning("%s: %s; starting again", name, described(error))
            if name in self._status.roles:
                self._status.roles[name] = STARTING
            await asyncio.sleep(_RESTART_PAUSE_SECONDS)
            await self._store.reach()

    def outages(self) -> list[str]:
        return [str(outage) for outage in self._outages if outage.cause]

    def _unready(self) -> list[str]:
        """Why the worker is not ready. A standby counts as ready, or else a rolling update could never finish."""
        waiting = [f"{role}: {state}" for role, state in self._status.roles.items() if state not in READY]
        return self.outages() + waiting
