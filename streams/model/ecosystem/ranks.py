"""Which job a pod is one rank of, and where it comes among the others, by its operator's labels."""

import re
from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

from streams.model.ecosystem import jobs, kubeflow, kueue, lws, volcano
from streams.model.ecosystem.declaration import PodFields
from streams.model.fields import as_integer
from streams.model.gang import Rank
from streams.model.koordinator import names

_DIGITS = re.compile(r"[0-9]+")
_JOB_KINDS = ("Job.kubeflow.org", "RayCluster.ray.io", "Job.batch.volcano.sh")  # how their controllers' kinds end


class _Operator(NamedTuple):
    job: str  # the label that names the job
    indexes: tuple[str, ...]  # the labels that order its pods, the most significant first
    role: str = ""  # a label whose values each count from 0
    first_roles: tuple[str, ...] = ()


# A JobSet's pods also have a Job's labels, and so on. The first that applies counts.
_OPERATORS = (
    _Operator(kubeflow.JOB_NAME, (kubeflow.REPLICA_INDEX,), kubeflow.REPLICA_TYPE, ("master", "chief", "launcher")),
    _Operator(
        "ray.io/cluster",
        ("ray.io/worker-group-replica-index", "ray.io/replica-host-index"),
        "ray.io/group",
        ("headgroup",),
    ),
    _Operator(jobs.JOB_SET, (jobs.JOB_INDEX, jobs.COMPLETION_INDEX)),
    _Operator(lws.NAME, (lws.WORKER_INDEX,)),
    _Operator("volcano.sh/job-name", (volcano.TASK_INDEX,), volcano.TASK, ("master", "chief", "launcher")),
    _Operator("sparkoperator.k8s.io/app-name", ("spark-exec-id",), "spark-role", ("driver",)),
    _Operator(kueue.GROUP_NAME, (kueue.GROUP_INDEX,)),
    _Operator(jobs.JOB_NAME, (jobs.COMPLETION_INDEX,)),
)
RANK_LABELS = tuple(dict.fromkeys(key for each in _OPERATORS for key in (each.job, each.role, *each.indexes) if key))


def rank_of(pod: PodFields) -> Rank:
    """Ties go by name. Its numbers are zero-padded, so that worker-10 sorts after worker-9."""
    name = _DIGITS.sub(lambda digits: digits[0].zfill(12), pod.name)
    if (index := as_integer(pod.annotations.get(names.GANG_RANK))) is not None:
        return (0, "", index), name
    if not (operator := next(_operators_of(pod.labels), None)):
        return (2, ""), name
    role = pod.labels.get(operator.role, "").lower()
    indexes = (as_integer(pod.labels.get(key)) for key in operator.indexes)
    return (role not in operator.first_roles, role, *(inf if each is None else each for each in indexes)), name


def distributed_job_of(labels: Mapping[str, str], controller_kind: str, controller_name: str) -> str | None:
    """The name of the job whose other pods would fail without this one, if there plainly is one."""
    for operator in _operators_of(labels):
        is_independent = operator.job == jobs.JOB_NAME and jobs.COMPLETION_INDEX not in labels
        # A group of Kueue or LeaderWorkerSet is a gang, unless its pods do not need each other.
        if not is_independent and operator.job not in (kueue.GROUP_NAME, lws.NAME):
            return labels[operator.job]
    return controller_name if controller_kind.endswith(_JOB_KINDS) else None


def _operators_of(labels: Mapping[str, str]) -> Iterator[_Operator]:
    return (each for each in _OPERATORS if labels.get(each.job))
