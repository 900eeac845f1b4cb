"""Whether a pod may be moved at all. Each rule yields why it stays."""

from collections.abc import Iterator
from itertools import chain

from streams.allocation import PodPlacer
from streams.descheduler.budgets import workload_limit
from streams.descheduler.census import Census
from streams.descheduler.match import Candidate
from streams.model import Pod
from streams.model.ecosystem.ranks import distributed_job_of
from streams.model.instants import format_time, microseconds
from streams.model.koordinator import names
from streams.model.lifecycle import NEVER_EVICT
from streams.model.pod import SYSTEM_CRITICAL
from streams.model.policy import DeschedulerPolicy, EvictionGate
from streams.model.quota_resources import MODEL_PREFIX
from streams.model.workloads import CONTROLLER_KINDS, Controller


class Evictability:
    def __init__(self, pod_placer: PodPlacer, census: Census, policy: DeschedulerPolicy, now: int) -> None:
        self._pod_placer = pod_placer
        self._state, self._census, self._policy, self._now = pod_placer.state, census, policy, now
        self.lapses: set[int] = set()  # the times at which a rule stops protecting a pod

    def objection(self, candidate: Candidate) -> str | None:
        pod = candidate.pod
        chosen = () if pod.lifecycle.has_evict_annotation else self._by_choice(pod)
        return next(chain(self._by_nature(candidate), self._by_request(candidate), chosen, self._for_now(pod)), None)

    def _by_nature(self, candidate: Candidate) -> Iterator[str]:
        """The rules that neither an option nor an annotation lifts, mostly since we could not place the pod again."""
        pod, state = candidate.pod, self._state
        if pod.uid in state.victims:
            yield "it is being moved already"
        if error := pod.error or pod.lifecycle.error:
            yield f"it cannot be read: {error}"
        if pod.terminating:
            yield "it is terminating"
        if pod.lifecycle.static:
            yield "it is a static or mirror pod"
        if not state.is_ours(pod):
            yield f"its scheduler, {pod.scheduler or 'default-scheduler'}, is not in schedulerNames"
        if pod.gang:
            yield "it is a member of a gang"
        if job := distributed_job_of(pod.labels, pod.lifecycle.controller_kind, pod.lifecycle.controller_name):
            yield f"it is one rank of the job {job}"
        if any(mount.ephemeral for mount in pod.mounts):
            yield "its ephemeral volume would end with it, and no other can be held for it"
        if shared := next((each for each in pod.claims if each.is_shared), None):
            yield f"its resource claim {shared.key} is not from a template, so its successor might get the same devices"
        if pod.reservation:
            yield "its room belongs to a Reservation"
        if unresolvable := self._pod_placer.prefilter(pod):
            yield f"it could not be placed again. {unresolvable.message.removesuffix('.')}"
        if set(state.ledger.nodes[candidate.node].fences_of(candidate.resident)) - candidate.resident.claimed_types():
            yield "its device allocation cannot be read"
        for name, _ in pod.shape.demand.totals:
            is_known = state.plugins.find(name) or name in state.ledger.claims.pools.extended
            if _is_foreign(name) and not is_known and name not in self._policy.extended_resources:
                yield f"it holds {name}, which extendedResources does not name"
        if controller := state.objects.find(Controller, pod.workload):
            if controller.error:
                yield f"its {pod.lifecycle.controller_kind} cannot be read: {controller.error}"
            if controller.names_a_node:
                yield f"its {pod.lifecycle.controller_kind} names a node, so no scheduler places its pods"

    def _by_request(self, candidate: Candidate) -> Iterator[str]:
        """What the owner of the pod or its node has asked of evictors. Nothing overrides that."""
        if protection := candidate.pod.lifecycle.protection:
            if protection.lasts is None:
                yield f"it is protected by {protection.key}"
            elif (until := candidate.started_at + protection.lasts) > self._now:
                self.lapses.add(until)
                yield f"it is protected until {format_time(until)} by {protection.key}"
        if (node := self._state.ledger.nodes[candidate.node].row.node) and node.protection:
            yield f"its node is protected by {node.protection}"

    def _by_choice(self, pod: Pod) -> Iterator[str]:
        """The rules that the policy can turn off, as in Koordinator. The `evict` annotation lifts all of them."""
        policy, lifecycle = self._policy, pod.lifecycle

        def applies(gate: EvictionGate) -> bool:
            return gate not in policy.skip_eviction_gates

        if lifecycle.cost == NEVER_EVICT:
            yield f"its eviction-cost is {NEVER_EVICT}"
        if lifecycle.controller_kind == "DaemonSet":
            yield "a DaemonSet owns it"
        if not lifecycle.controller_kind and not policy.evict_all_bare_pods and applies("BarePods"):
            yield "no controller would make it again (evictAllBarePods)"
        if not policy.evict_system_critical_pods:
            if pod.priority >= SYSTEM_CRITICAL and applies("SystemCritical"):
                yield "it is system-critical (evictSystemCriticalPods)"
            threshold = policy.priority_threshold.value
            if threshold is not None and pod.priority >= threshold and applies("PriorityThreshold"):
                yield f"its priority is not below {threshold} (priorityThreshold)"
        if lifecycle.local_storage and not policy.evict_local_storage_pods and applies("LocalStorage"):
            yield "it has an emptyDir or hostPath volume (evictLocalStoragePods)"
        if pod.mounts and policy.ignore_pvc_pods and applies("PVC"):
            yield "it has a volume claim (ignorePvcPods)"
        if lifecycle.controller_kind and not policy.skip_check_expected_replicas and applies("ExpectedReplicas"):
            yield from self._too_few_replicas(pod)

    def _too_few_replicas(self, pod: Pod) -> Iterator[str]:
        workload, policy = self._census.workload(pod.workload), self._policy
        # A controller of a watched kind that is missing from the input has an unknown number of replicas.
        if workload.controller or pod.lifecycle.controller_kind not in CONTROLLER_KINDS:
            limits = policy.max_migrating_per_workload, policy.max_unavailable_per_workload
            if workload.replicas <= 1:
                yield "it is its workload's only replica (skipCheckExpectedReplicas)"
            if any(workload_limit(limit, workload.replicas) == workload.replicas for limit in limits):
                yield "the limits per workload would let all its replicas go at once (skipCheckExpectedReplicas)"

    def _by_quota(self, pod: Pod) -> Iterator[str]:
        """A limit on one model of GPU is left to the search, since the successor might start on another."""
        teams = self._state.teams
        teams.refresh()
        if not (charge := teams.charges.get(pod.uid)):
            return
        if unreadable := charge.team.unreadable:
            yield f"the quota of its team {unreadable[0].name} cannot be read, so its successor could not start"
        for level in charge.team.path:
            limited = (each for each in charge.amounts if each in level.limit and MODEL_PREFIX not in each)
            if any(level.counted(each) > level.limit[each] for each in limited):
                yield f"the team {level.name} is above its limit, so its successor could not start"

    def _for_now(self, pod: Pod) -> Iterator[str]:
        if self._state.teams.active:
            yield from self._by_quota(pod)
        started = self._state.pods[pod.uid].started_at
        if (until := started + microseconds(self._policy.min_runtime)) > self._now and self._policy.min_runtime:
            self.lapses.add(until)
            yield f"it is too young until {format_time(until)} (minRuntime)"
        evicted = self._state.last_evictions.get(pod.workload)
        if evicted is not None and (until := evicted + microseconds(self._policy.cooldown)) > self._now:
            self.lapses.add(until)
            yield f"its workload is left alone until {format_time(until)} (cooldown)"


def _is_foreign(resource: str) -> bool:
    """Whether this is an extended resource that is not Koordinator's. If we do not know it, a move could do harm."""
    domain = resource.rpartition("/")[0]
    return bool(domain) and not domain.endswith("kubernetes.io") and resource not in names.TYPE_OF_RESOURCE
