"""What the reader of a what-if must know beside the answer."""

from collections.abc import Iterator

from streams.inspection.borrowers import is_borrowing
from streams.inspection.standing import has_team, standing_of_placed
from streams.inspection.words import describe_seconds, some
from streams.model.instants import SECOND, read_time
from streams.model.pod import scheduler_of
from streams.model.workloads import Controller
from streams.replay.submission.answer import SubmittedPod
from streams.replay.submission.manifests import NewWorkload
from streams.replay.submission.run import SubmissionRun


def caveats(run: SubmissionRun, answers: list[tuple[NewWorkload, list[SubmittedPod]]]) -> Iterator[str]:
    """Workloads of which the same is to be said share a note."""
    subjects: dict[str, list[str]] = {}
    for workload, pods in answers:
        for note in (*_about_the_manifest(run, workload), *_about_its_room(run, pods), *_about_its_deadline(run, pods)):
            subjects.setdefault(note, []).append(workload.title)
    yield from (f"{some(titles)}: {note}" for note, titles in subjects.items())
    if run.provisioned:
        yield (
            f"The volumes of {some(run.provisioned)} are provisioned before a node is chosen. This answer takes them "
            "to be within reach of every node that their class allows."
        )


def _about_the_manifest(run: SubmissionRun, workload: NewWorkload) -> Iterator[str]:
    ours = run.engine.policy.scheduler_names
    if others := sorted({scheduler_of(pod) or "default-scheduler" for pod in workload.pods}.difference(ours)):
        yield f"this answer needs schedulerName: {ours[0]}; as written, the pods go to {some(others)}."
    in_turn = (pod for each in workload.expansion.creations if each.after for pod in each.pods[:1])
    if any(f"{workload.namespace}/{pod['metadata']['name']}" in run.uids for pod in in_turn):
        yield "some pods are created only after others. This answer gives those no time to become ready."


def _about_its_room(run: SubmissionRun, pods: list[SubmittedPod]) -> Iterator[str]:
    state = run.engine.state
    placed = [info for each in pods if each.status == "placed" and (info := run.info_of(each.pod))]
    if any(info.backfilled for info in placed):
        yield "it is backfilled into room that is held for another pod, since it is due to end in time."
    for info in placed:
        if info.grant and has_team(state, info.pod, info.grant.node) and is_borrowing(state, info.pod.uid):
            message = standing_of_placed(run.engine, info.pod, info.grant.node).message
            yield message[0].lower() + message[1:]
            break


def _about_its_deadline(run: SubmissionRun, pods: list[SubmittedPod]) -> Iterator[str]:
    for each in pods:
        info = run.info_of(each.pod)
        job = run.engine.state.objects.find(Controller, info.pod.workload) if info else None
        limit = job.time_limit.enforced if job else 0
        if job and limit and each.start and read_time(each.start, "start") >= job.started + limit:
            yield (
                f"a Job's activeDeadlineSeconds counts while it waits, and its {describe_seconds(limit // SECOND)} may "
                "be over before it starts. The same field in the pod template counts only the running time."
            )
            return
