"""Where and when would this run? Submits manifests to the state that an input ends in."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from connectors.logs.problems import Problem
from connectors.logs.reader import read_documents
from connectors.logs.records import Record
from streams.allocation import Engine
from streams.inspection.all_partitions import engine_with
from streams.inspection.archive import Archive
from streams.inspection.empty_pool import pools_with_nodes
from streams.inspection.explainer import NoSuchPod, explain, pod_named, with_estimate
from streams.inspection.explanation import Explanation
from streams.model import Invalid, Policy
from streams.model.instants import read_time
from streams.model.pools import pool_in
from streams.replay.journal_replay import JournalReplay
from streams.replay.submission.admission import DEFINITIONS
from streams.replay.submission.answer import WhatIf
from streams.replay.submission.answering import answer_of
from streams.replay.submission.factory import names_of
from streams.replay.submission.manifests import Submission
from streams.replay.submission.run import SubmissionRun
from streams.replay.timeline import Report
from topostream import runs
from topostream.inputs import FilePath, Inputs, check_paths, paths_of
from topostream.tally import Tally
from topostream.text.summary import about_unsubmitted

if TYPE_CHECKING:
    from streams.steps.state_mirror import StateView

_NO_CLOCK = "The input has no clock, so the time is that of its newest object. For a fresh dump, give --at now."
_MERGED = (
    "Its pools are in several partitions, which this answer takes as one, though each scheduler sees only its own. "
    "For exact answers, ask about one pool at a time."
)
_NOT_SUBMITTED = "This is a what-if; nothing has been submitted."


class _Cluster(NamedTuple):
    whole: Engine
    partitions: Sequence[Engine]  # may be empty if there is only one
    is_live: bool = False

    def homes_of(self, submission: Submission) -> list[Engine]:
        """The partitions that would get its pods. A pool without nodes has none yet."""
        if len(self.partitions) <= 1:
            return []
        pods, label = (pod for each in submission.workloads for pod in each.pods), self.whole.policy.pool_label
        pools = {pool_in(pod["spec"].get("nodeSelector") or {}, label) for pod in pods}
        return [each for each in self.partitions if pools.intersection(pools_with_nodes(each))]

    def explain(self, pod: str, now: int) -> Explanation:
        uid = pod_named(self.whole, pod).pod.uid
        engine = engine_with(self.partitions, uid)
        found = explain(engine, engine.state.pods[uid], now, is_live=self.is_live, cluster=self.whole)
        return with_estimate(found, engine, now)


def what_if(
    manifests: FilePath | Iterable[FilePath],
    logs: FilePath | Iterable[FilePath],
    *,
    namespace: str = "default",
    policy: Policy | FilePath | None = None,
    at: datetime | None = None,
    recorded: bool = False,
    strict: bool = False,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> WhatIf:
    """Where and when the pods of the manifests would run, if those were applied at the time `at` or the logs' end.

    `namespace` is for the objects that name none. Any fault in a manifest raises InputError. The rest is as for
    `explain`.
    """
    submission = read_submission(manifests, namespace, beside=(paths := paths_of(logs)))
    inputs = Inputs(paths, policy, (), strict, on_problem, on_progress)
    return question_of_logs(submission, inputs, at, recorded).answer()


def read_submission(manifests: FilePath | Iterable[FilePath], namespace: str, beside: Sequence[str]) -> Submission:
    check_paths([*(paths := paths_of(manifests)), *beside])
    return Submission(chain.from_iterable(map(read_documents, paths)), namespace)


def question_of_logs(submission: Submission, inputs: Inputs, at: datetime | None, recorded: bool) -> "WhatIfQuestion":
    definitions: list[Record] = []
    has_clock = at is not None

    def note(record: Record) -> None:
        nonlocal has_clock
        has_clock |= record.time is not None
        if record.item.get("kind") in DEFINITIONS:
            definitions.append(record)

    inputs.on_record = note
    run, instants = runs.recorded(inputs, at) if recorded else runs.replayed(inputs, at)
    end = max((instant.time for instant in instants), default=run.start if isinstance(run, JournalReplay) else 0)
    now = runs.time_at(at) if at else end
    known = [each for each in definitions if _is_by(now, each)]
    cluster = _Cluster(run.engine, run.engines() if isinstance(run, JournalReplay) else ())
    return WhatIfQuestion(submission, cluster, now, known, inputs.report, inputs.tally, has_clock)


def question_of_state(submission: Submission, view: "StateView", now: int) -> "WhatIfQuestion":
    tally, cluster = Tally(), _Cluster(view.engine, view.engines(), is_live=not view.simulated)
    return WhatIfQuestion(submission, cluster, now, (), tally.add_problem, tally, has_clock=True)


class WhatIfQuestion:
    """It can be asked once."""

    def __init__(
        self,
        submission: Submission,
        cluster: _Cluster,
        now: int,
        definitions: Iterable[Record],
        report: Report,
        tally: Tally,
        has_clock: bool,
    ) -> None:
        homes = cluster.homes_of(submission)
        self._is_in_one_partition, self._notes = len(homes) == 1, (_MERGED,) * (len(homes) > 1)
        engine = homes[0] if self._is_in_one_partition else cluster.whole
        self._run = SubmissionRun(engine, now, submission, definitions, report, cluster.whole)
        self._cluster, self._tally, self._has_clock = cluster, tally, has_clock

    def answer(self) -> WhatIf:
        for _ in self._run.run():
            pass
        found, tally = answer_of(self._run), self._tally
        found = replace(found, notes=(*found.notes, *self._notes))
        if not self._has_clock and any(each.estimate and each.estimate.start for each in found.pods):
            found = replace(found, notes=(*found.notes, _NO_CLOCK))
        if unsubmitted := tally.workloads_without_pods(self._run.engine):
            found = replace(found, notes=(*found.notes, f"In the logs, {about_unsubmitted(unsubmitted)}."))
        return replace(found, problem_count=tally.problem_count, problems=tuple(tally.problems))

    def explain(self, pod: str) -> Explanation:
        """Any pod, after the submission. The name of a workload stands for the first of its pods that waits."""
        run = self._run
        archive = Archive(lambda: run.engine, is_dump=not self._has_clock)
        for instant in run.run():
            archive.add(instant.time, instant.changed, instant.ended)
        for each in run.submission.workloads:
            if pod in (each.name, f"{each.namespace}/{each.name}"):
                infos = [info for name in names_of([*each.pods]) if (info := run.info_of(f"{each.namespace}/{name}"))]
                if not infos:
                    raise each.refusal("none of its pods is created; `topostream replay --submit` says why")
                pod = min(infos, key=lambda info: bool(info.grant)).pod.full_name
                break
        try:
            found = archive.explain(pod, run.now)
        except NoSuchPod:
            if not self._is_in_one_partition:
                raise
            found = self._cluster.explain(pod, run.now)  # The submission changes nothing in another partition.
        return replace(found, notes=(*found.notes, *self._notes, _NOT_SUBMITTED))


@contextmanager
def pointing_to_submit(inputs: Inputs, engine: Engine) -> Iterator[None]:
    """A pod may be missing because its workload's manifest was given as a log."""
    try:
        yield
    except NoSuchPod as error:
        if unsubmitted := inputs.tally.workloads_without_pods(engine):
            raise NoSuchPod(f"{error} ({about_unsubmitted(unsubmitted)})") from None
        raise


def _is_by(now: int, record: Record) -> bool:
    """The input is read ahead of the replay."""
    try:
        return record.time is None or read_time(record.time, "time") <= now
    except Invalid:
        return True
