"""Works out a gang's minimum from its controllers, where its settings do not give it or would deadlock it.

Some operators create members only after others run, and yet count them in the minimum. Their pods do not say so. We
tell it from there being no controller for the missing members, some time after the last new one came.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streams.allocation.gangs.membership import Gang, GangSize
from streams.model import ObjectStore, Pod
from streams.model.ecosystem import jobs, kubeflow, lws
from streams.model.fields import as_integer
from streams.model.gang import Startup
from streams.model.instants import SECOND
from streams.model.pod import workload_name
from streams.model.workloads import Controller

_SETTLING_TIME = 10 * SECOND  # An operator that is going to create more does so well within this.


class _Stage(NamedTuple):
    """The members that there will be without any more of them being placed."""

    members: int
    is_certain: bool = False


def size_of(gang: Gang, objects: ObjectStore, now: int) -> GangSize:
    declared = gang.declared
    if not gang.members or declared.error or not (declared.sized_by_jobs or declared.startup):
        return GangSize()
    whole = _size_of_its_jobs(gang, objects) if declared.sized_by_jobs else None
    minimum = whole or declared.minimum
    if not declared.startup or len(gang.members) >= minimum:
        return GangSize(whole)
    if not (stage := _STAGES[declared.startup](gang, minimum, objects)) or stage.members >= minimum:
        return GangSize(whole)
    if not stage.is_certain and (due := _settles_at(gang)) is not None and due > now:
        return GangSize(whole, settles_at=due)
    return GangSize(whole, max(1, stage.members))


def _settles_at(gang: Gang) -> int | None:
    """A replacement beside running members is no sign that the operator is still at work."""
    running = {gang.members[uid].lifecycle.controller_uid for uid in gang.placed}
    created = [pod.created for pod in gang.members.values() if pod.lifecycle.controller_uid not in running]
    return max(created) + _SETTLING_TIME if created else None


def _size_of_its_jobs(gang: Gang, objects: ObjectStore) -> int:
    """Each Job of a JobSet that is not active counts as one pod, so that the rest wait to see if it comes."""
    if gang.declared.startup is not Startup.JOB_BY_JOB:
        return max(1, sum(job.pods_at_once for job in gang.controller_objects()))
    active = _active_jobs(gang, objects)
    return max(1, sum(job.pods_at_once for job in active if job.is_a_gang) + max(0, _jobs_in_all(gang) - len(active)))


def _without_the_launcher(gang: Gang, minimum: int, objects: ObjectStore) -> _Stage | None:
    if any(pod.labels.get(kubeflow.ROLE) != kubeflow.WORKER for pod in gang.members.values()):
        return None
    worker = min(gang.members.values(), key=lambda pod: pod.uid)
    launcher = workload_name(worker.namespace, "Job", f"{worker.labels.get(kubeflow.JOB_NAME)}-launcher")
    is_coming = any(job.owner in gang.controllers for job in objects.find_all(Controller, launcher))
    return None if is_coming else _Stage(minimum - 1)


def _the_leader_alone(gang: Gang, _: int, objects: ObjectStore) -> _Stage | None:
    """The workers come from a StatefulSet that has the leader's name, and that the leader owns."""
    staying = [pod for pod in gang.members.values() if not pod.terminating]
    if len(staying) != 1 or (leader := staying[0]).labels.get(lws.WORKER_INDEX) != "0":
        return None
    workers = objects.find_all(Controller, workload_name(leader.namespace, "StatefulSet", leader.name))
    return None if any(each.owner == leader.uid for each in workers) else _Stage(1, _goes_first([leader]))


def _the_active_jobs(gang: Gang, _: int, objects: ObjectStore) -> _Stage | None:
    by_job, active = defaultdict(list), _active_jobs(gang, objects)
    for pod in gang.members.values():
        if not pod.terminating:
            by_job[pod.lifecycle.controller_uid].append(pod)
    wanted = {job.uid: job for job in active if job.is_a_gang or not gang.declared.sized_by_jobs}
    count, has_followers = 0, False
    for uid in wanted.keys() | by_job.keys():
        job, pods = wanted.get(uid), by_job.get(uid, [])
        goes_first = (job and job.index_0_goes_first) or _goes_first(pods)
        if goes_first and len(pods) <= 1 and not any(pod.uid in gang.placed for pod in pods):
            count, has_followers = count + 1, True
        else:
            count += job.pods_at_once if job else len(pods)  # A dump may lack the Jobs.
    are_all_active = len({job.uid for job in active} | by_job.keys()) >= _jobs_in_all(gang)
    if are_all_active and not has_followers:
        return None
    return _Stage(count, is_certain=are_all_active)


def _active_jobs(gang: Gang, objects: ObjectStore) -> list[Controller]:
    """Those of its JobSet, even if they have no pod yet."""
    own = gang.controller_objects()
    if len(own) < _jobs_in_all(gang) and (owners := {job.owner for job in own if job.owner}):
        own = [job for job in objects.every(Controller) if job.owner in owners or job.uid in gang.controllers]
    return [job for job in own if job.pods_at_once]


def _jobs_in_all(gang: Gang) -> int:
    counts = {pod.labels.get(jobs.JOBS_IN_ALL) for pod in gang.members.values()}
    return max(as_integer(each) or 0 for each in counts)


def _goes_first(pods: Iterable[Pod]) -> bool:
    return any(pod.gang and pod.gang.goes_first for pod in pods)


_STAGES: dict[Startup, Callable[[Gang, int, ObjectStore], _Stage | None]] = {
    Startup.LAUNCHER_LAST: _without_the_launcher,
    Startup.LEADER_FIRST: _the_leader_alone,
    Startup.JOB_BY_JOB: _the_active_jobs,
}
