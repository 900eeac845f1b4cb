"""Rejects the pods of a Job that has our gang annotation on itself, and not on its pod template.

We could not honour it there, since a pod may be seen before its Job is.
"""

from streams.allocation.filters.cause import Unresolvable
from streams.allocation.gangs.causes import INVALID_GANG
from streams.model import ObjectStore, Pod
from streams.model.ecosystem.jobs import GANG
from streams.model.workloads import Controller


def prefilter(pod: Pod, objects: ObjectStore) -> Unresolvable | None:
    if pod.lifecycle.controller_kind != "Job" or pod.gang:
        return None
    job = objects.by_uid.get(pod.lifecycle.controller_uid)
    if not (isinstance(job, Controller) and job.has_stray_gang_annotation):
        return None
    message = f"The pod's Job has the annotation {GANG} on itself, but it belongs in spec.template.metadata."
    return Unresolvable(INVALID_GANG, message, "Move the annotation, and create the Job again.")
