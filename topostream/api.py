"""The commands that read logs, for programs. `replay` is in replaying.py, since it needs few of these imports."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

from connectors.logs.problems import Problem
from streams.inspection.explanation import Explanation
from streams.model import Decision, Invalid, Policy
from streams.model.durations import read_duration
from streams.model.instants import microseconds
from streams.model.selector_text import read_selector
from streams.replay.replay import Replay
from topostream import runs
from topostream.accounting import Usage, run_usage
from topostream.archiving import archived
from topostream.auditing import Audit, run_audit
from topostream.cluster_changes import ClusterChange
from topostream.comparing import Comparison, run_comparison
from topostream.descheduling import Descheduling, placing_only, plan_round
from topostream.inputs import FilePath, Inputs, check_paths, paths_of
from topostream.policy_file import load_policy
from topostream.processes import check_jobs
from topostream.replaying import NOT_SCHEDULED, policy_of
from topostream.sizing import SizeRun, Sizing, run_sizing
from topostream.submitting import pointing_to_submit
from topostream.text.audit import audit_sections
from topostream.text.comparison import comparison_sections
from topostream.text.layout import Section
from topostream.text.policies import describe_policy, policy_section
from topostream.text.sizing import sizing_sections
from topostream.text.usage import usage_sections
from topostream.web.plots import plots_of, team_plots
from topostream.web.report import open_report
from topostream.web.size_plots import size_plots

_ONLY_REPLAYED = "This is where a replay puts it, whatever its schedulerName. --recorded shows what the input has."


def deschedule(
    logs: FilePath | Iterable[FilePath],
    *,
    policy: Policy | FilePath | None = None,
    at: datetime | None = None,
    strict: bool = False,
    on_problem: Callable[[Problem], object] | None = None,
) -> Descheduling:
    """Places the pending pods that fit, then plans one round of the descheduler. Nothing is evicted.

    A policy with no strategies gets all three. `at` is the time against which pods' ages are measured;
    by default it is the input's own clock. The rest is as for `replay`.
    """
    inputs = Inputs(logs, policy, (), strict, on_problem)
    chosen = inputs.policy or Policy()
    run, clock = Replay(placing_only(chosen), inputs.report), 0
    for instant in runs.followed(run, runs.timeline(inputs), inputs.quota_warnings(chosen, inputs.policy_path)):
        clock = instant.time
    now, engine = clock if at is None else runs.time_at(at), run.engine
    engine.policy = chosen
    # The dump's pending pods were placed just now, however old the dump is.
    engine.move_reserves(made_at=clock, to=now)
    return plan_round(engine, now, explain=True)


def explain(
    pod: str,
    logs: FilePath | Iterable[FilePath],
    *,
    policy: Policy | FilePath | None = None,
    at: datetime | None = None,
    recorded: bool = False,
    strict: bool = False,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Explanation:
    """Why the pod NAMESPACE/NAME waits, or why it is where it is, at the time `at` or the end of a replay.

    With `recorded`, the log's own bindings are followed instead of our choices. Raises NoSuchPod; the rest is as
    for `replay`.
    """
    inputs = Inputs(logs, policy, (), strict, on_problem, on_progress)
    run, instants = runs.recorded(inputs, at) if recorded else runs.replayed(inputs, at)
    archive = archived(run, instants, inputs, only=pod)
    with pointing_to_submit(inputs, run.engine):
        found = archive.explain(pod, archive.times[-1] if at is None else runs.time_at(at))
    if isinstance(run, Replay) and found.placement and found.placement.decision:
        return replace(found, notes=(*found.notes, _ONLY_REPLAYED))
    return found


def audit(
    logs: FilePath | Iterable[FilePath],
    *,
    policy: Policy | FilePath | None = None,
    at: datetime | None = None,
    report: FilePath | None = None,
    strict: bool = False,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Audit:
    """Follows the recorded bindings, whoever made them, until `at` or the end.

    Of the `policy`, `devicePlugins` matters. The rest is as for `replay`.
    """
    inputs = Inputs(logs, policy, [report], strict, on_problem, on_progress)
    with open_report(report, inputs.name) as page:
        result, trend, maps = run_audit(inputs, at, with_maps=bool(page))
        if page:
            sections = policy_section(inputs.policy, inputs.policy_path, NOT_SCHEDULED), *audit_sections(result)
            page.write("Audit", sections, plots_of({"recorded": trend}), maps)
    return result


def compare(
    logs: FilePath | Iterable[FilePath],
    policies: Mapping[str, Policy | FilePath],
    *,
    clusters: Mapping[str, ClusterChange] | None = None,
    afresh: bool = False,
    jobs: int | None = 1,
    report: FilePath | None = None,
    strict: bool = False,
    on_decision: Callable[[str, Decision], object] | None = None,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Comparison:
    """Replays the logs under each named policy, beside what they record. Each pod keeps its recorded running time.

    Each of the named `clusters` adds a column for each policy; ValueError is raised if it names nodes that the logs
    lack. With `afresh`, the device pods that are first seen bound are placed anew too. `on_decision` is given the
    column's name as well.

    Up to `jobs` replays run at once, with the help of other processes. None uses the cores that are there, if the logs
    are large enough to gain. The result and the callbacks' calls are the same for any number. The rest is as for
    `replay`.
    """
    check_jobs(jobs)
    paths = paths_of(logs)
    files = {name: os.fspath(each) for name, each in policies.items() if not isinstance(each, Policy)}
    check_paths([*paths, *files.values()], report)
    loaded = {name: each if isinstance(each, Policy) else load_policy(each) for name, each in policies.items()}
    inputs = Inputs(paths, None, (), strict, on_problem, on_progress)
    with open_report(report, inputs.name) as page, inputs.kept():
        result, trends, maps = run_comparison(
            inputs, loaded, files, clusters or {}, afresh, bool(page), on_decision, jobs
        )
        if page:
            named = [(name, describe_policy(each, files.get(name))) for name, each in loaded.items()]
            sections = Section("Policies", None, named), *comparison_sections(result)
            page.write("Comparison", sections, plots_of(trends), maps)
    return result


def usage(
    logs: FilePath | Iterable[FilePath],
    *,
    policy: Policy | FilePath | None = None,
    start: datetime | None = None,
    end: datetime | None = None,
    replay: bool = False,
    report: FilePath | None = None,
    strict: bool = False,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Usage:
    """GPU-hours, waits and lost work by team, from `start` until just before `end`.

    A journal, or a log with bound pods, is counted as it happened, and the `policy` only supplies teams. With `replay`
    its pods are scheduled under the policy, as those of any other log are. The rest is as for the function `replay`.
    """
    inputs = Inputs(logs, policy, [report], strict, on_problem, on_progress)
    with open_report(report, inputs.name) as page, inputs.kept():
        result, trends, run = run_usage(inputs, start, end, replay, with_trends=bool(page))
        if page:
            page.write("Usage", (policy_of(run, inputs), *usage_sections(result)), team_plots(trends), [])
    return result


def size(
    logs: FilePath | Iterable[FilePath],
    *,
    nodes: str,
    max_wait: timedelta | str,
    policy: Policy | FilePath | None = None,
    afresh: bool = False,
    jobs: int | None = 1,
    report: FilePath | None = None,
    strict: bool = False,
    on_run: Callable[[SizeRun], object] | None = None,
    on_replay: Callable[[int, float], object] | None = None,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Sizing:
    """The fewest nodes like those of the label selector `nodes` with which no pod waits longer than `max_wait`.

    `on_replay` is given the size that is being tried and the part of the log that is done, and `on_run` each result.
    Raises ValueError if the selector matches no node. The rest is as for `compare`.
    """
    try:
        limit = microseconds(read_duration(max_wait))
    except Invalid as error:
        raise Invalid(f"max_wait {error}") from None
    if limit < 0:
        raise Invalid("max_wait must not be negative")
    read_selector(nodes)
    check_jobs(jobs)
    inputs = Inputs(logs, policy, [report], strict, on_problem, on_progress)
    with open_report(report, inputs.name) as page, inputs.kept():
        result = run_sizing(inputs, nodes, limit, afresh, bool(page), on_replay, on_run, jobs)
        if page:
            sections = policy_section(inputs.policy, inputs.policy_path), *sizing_sections(result)
            page.write("Size", sections, size_plots(result), [])
    return result
