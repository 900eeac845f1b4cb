"""Jobs and JobSets. They declare no gang, so an annotation of ours on the pod template does."""

from streams.model.ecosystem.declaration import Declaration, PodFields
from streams.model.fields import Invalid, as_integer, shown
from streams.model.gang import GangSpec, Startup

GANG = "topostream/gang"  # "true", or the minimum
JOB_NAME = "batch.kubernetes.io/job-name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
JOB_SET = "jobset.sigs.k8s.io/jobset-name"
JOB_INDEX = "jobset.sigs.k8s.io/job-global-index"
JOBS_IN_ALL = "jobset.sigs.k8s.io/global-replicas"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"

_OLD_JOB_NAME = "job-name"  # the only one before Kubernetes 1.27


def asks_for_a_gang(annotation: object) -> bool:
    return annotation is not None and str(annotation).strip().lower() not in ("", "false")


def declaration(pod: PodFields) -> Declaration | None:
    if not asks_for_a_gang(value := pod.annotations.get(GANG, "")):
        return None
    name = pod.labels.get(JOB_SET) or job_of(pod)
    if name and value.strip().lower() == "true":
        return Declaration(name, spec=GangSpec.of(sized_by_jobs=True))
    return Declaration(
        name or pod.name, spec=GangSpec.reading("minimum", lambda: _minimum(value, is_of_a_job=bool(name)))
    )


def job_of(pod: PodFields) -> str | None:
    return pod.labels.get(JOB_NAME) or pod.labels.get(_OLD_JOB_NAME)


def startup_spec(pod: PodFields) -> GangSpec:
    return GangSpec.of(startup=Startup.JOB_BY_JOB) if JOB_SET in pod.labels else GangSpec()


def _minimum(value: str, is_of_a_job: bool) -> int:
    if not is_of_a_job:
        raise Invalid(f"{GANG} is for the pods of a Job, and this one has no label {JOB_NAME}")
    if (minimum := as_integer(value.strip())) is None or minimum < 1:
        raise Invalid(f'{GANG} must be "true" or a number of pods, not {shown(value)}')
    return minimum
