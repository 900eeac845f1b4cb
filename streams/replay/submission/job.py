"""The pods that Kubernetes' Job controller starts with."""

from streams.model import Json
from streams.model.ecosystem import jobs, kueue
from streams.model.fields import dig, flag, one_of
from streams.replay.submission.factory import (
    LONGEST_PREFIX,
    Creation,
    Expansion,
    Factory,
    count_in,
    with_labels,
    with_spec,
)

SUSPENDED = "It is suspended, so it has no pods; set suspend: false to see where they would go."

_FIELDS = (
    *("activeDeadlineSeconds", "backoffLimit", "backoffLimitPerIndex", "completionMode", "completions", "managedBy"),
    *("manualSelector", "maxFailedIndexes", "parallelism", "podFailurePolicy", "podReplacementPolicy", "selector"),
    *("successPolicy", "suspend", "template", "ttlSecondsAfterFinished"),
)


def expand_job(job: Json, factory: Factory) -> Expansion:
    spec, template = read_job(job, "spec", factory)
    if dig(spec, "template", "spec", "restartPolicy") not in ("Never", "OnFailure"):
        factory.notes.append("the API server would refuse it, since its restartPolicy must be Never or OnFailure")
    if is_suspended(job):
        return Expansion(why_no_pods=SUSPENDED)
    creation, later = start_job(job | {"spec": spec}, template, factory)
    return Expansion((creation,), later_pods=later)


def is_suspended(item: Json) -> bool:
    """Kueue itself lifts the suspension, so the question is where the pods go once it has."""
    return flag(item["spec"].get("suspend"), "spec.suspend") and not item["metadata"]["labels"].get(kueue.QUEUE_NAME)


def read_job(job: Json, place: str, factory: Factory, mode: str = "NonIndexed") -> tuple[Json, Json]:
    """Its spec with the defaults, and its pod template. `mode` is the default completion mode."""
    spec = factory.spec_of(job, place, _FIELDS)
    template, parallelism = factory.template(spec, place), count_in(spec, "parallelism", place, 1)
    mode = one_of(spec.get("completionMode"), f"{place}.completionMode", ("NonIndexed", "Indexed")) or mode
    completions: int | None = count_in(spec, "completions", place, parallelism)
    if spec.get("completions") is None and spec.get("parallelism") is not None:
        if mode == "Indexed":
            factory.notes.append(f"the API server would refuse an Indexed Job without {place}.completions")
        else:
            completions = None  # Its pods share a work queue, and the first success ends it.
    count_in(spec, "activeDeadlineSeconds", place, 0)
    defaults = {"parallelism": parallelism, "completions": completions, "completionMode": mode}
    factory.expect(pods_at_once(defaults), f"{place}.parallelism")
    return spec | defaults, template


def pods_at_once(spec: Json) -> int:
    return int(spec["parallelism"] if spec["completions"] is None else min(spec["parallelism"], spec["completions"]))


def start_job(job: Json, template: Json, factory: Factory) -> tuple[Creation, int]:
    """The Job with its first pods, and the number of pods that follow as those end. Its spec is from `read_job`."""
    name, uid, spec = job["metadata"]["name"], job["metadata"]["uid"], job["spec"]
    if not flag(spec.get("manualSelector"), "spec.manualSelector"):
        labels = {"job-name": name, "controller-uid": uid}
        template = with_labels(template, labels | {f"batch.kubernetes.io/{key}": each for key, each in labels.items()})
    pods = []
    for index in range(pods_at_once(spec)):
        if spec["completionMode"] != "Indexed":
            pods.append(factory.pod(template, factory.generated_name(f"{name}-", index), job))
            continue
        ending, mark = f"-{index}-", {jobs.COMPLETION_INDEX: str(index)}
        pod_name = factory.generated_name(name[: LONGEST_PREFIX - len(ending)] + ending)
        pods.append(factory.pod(template, pod_name, job, mark))
    later = (spec["completions"] or len(pods)) - len(pods) if pods else 0
    return Creation((factory.made(with_spec(job, {"suspend": False, "template": template})),), tuple(pods)), later
