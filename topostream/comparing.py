"""Policies and changed clusters side by side, and beside what the log's own scheduler did."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, NamedTuple

from connectors.logs.problems import Problem
from connectors.logs.records import Record
from streams.inspection.scorecard import Scorecard
from streams.inspection.trend import FREE_NODES, GPU_TOTAL, GPU_USED, WAITING, Trend, figures_of, percent
from streams.inspection.words import counted, some
from streams.journal.event_log import as_event_log
from streams.model import Alignment, Decision, Invalid, Json, Policy
from streams.model.instants import format_time
from streams.model.policy import without_moves
from streams.replay.additions import Additions, Provenance
from streams.replay.instant import Instant
from streams.replay.metering.meter import TeamMeter
from streams.replay.metering.regrouping import with_teams_of
from streams.replay.recorded import Recorded
from streams.replay.replay import Replay
from streams.replay.resizing.census import NodeCensus
from streams.replay.resizing.resized import Resized
from streams.replay.running_times import Runners, RunningTime, Stopwatch, with_distinct_uids
from streams.replay.timeline import Report, Step
from streams.replay.timeline import instants as instants_of
from streams.replay.unbinding import unbound
from topostream import runs
from topostream.cluster_changes import ClusterChange, notes_on, resized
from topostream.inputs import Inputs
from topostream.processes import Lookahead
from topostream.quota_warnings import QuotaPlaces, QuotaWarnings, places_in
from topostream.summary import NO_WAITS, Waits, waits_of
from topostream.team_usage import TeamUsage, team_usages
from topostream.web.camera import Camera

RECORDED = "recorded"

_UNTIMED = "The log has no times, so the recorded waits go by creationTimestamps, and may be too short."
_UNLIKE_REPLAY = (
    "Each pod runs for its full time, whenever it starts. In `replay` it ends when the log says, so GPU use and waits "
    "may differ there."
)


@dataclass(frozen=True, slots=True)
class SizeClass:
    pods: int
    never_started: int
    waits: Waits


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """One column. Means are over the log's time."""

    name: str
    recorded: bool
    gpu_mean_percent: float
    gpu_end_percent: float
    free_nodes_mean: float
    free_nodes_end: int
    waiting_end: int
    alignment: dict[str, int]
    sizes: dict[str, SizeClass]  # counts only the pods that were seen pending
    evictions: int
    displaced: int  # pods that were placed again, since the log removed their node or bound another pod over them
    teams: tuple[TeamUsage, ...] = ()  # empty if there is only one team
    cluster: str | None = None  # the name of its change; None for the log's own cluster
    nodes_added: int = 0
    nodes_removed: int = 0
    # These three are over the pods of all sizes.
    pods: int = 0
    never_started: int = 0
    waits: Waits = NO_WAITS


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    start: str
    end: str
    columns: tuple[Outcome, ...]
    notes: tuple[str, ...]
    problem_count: int
    problems: tuple[Problem, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `topostream compare --json` prints."""
        return asdict(self)


class _Measured(NamedTuple):
    outcome: Outcome
    trend: Trend
    maps: list[Json]


class _Column(NamedTuple):
    """All that the replay of one column needs. It may be sent to another process."""

    name: str
    inputs: Inputs
    policy: Policy
    quota_places: QuotaPlaces
    cluster: Resized | None
    running_times: Mapping[str, RunningTime]
    additions: Additions
    has_teams: bool
    teams_of: Policy | None  # if the teams are not the policy's own
    afresh: bool
    with_maps: bool

    def measure(
        self,
        on_problem: Report,
        on_progress: Callable[[int], object] | None,
        on_decision: Callable[[str, Decision], object] | None,
    ) -> _Measured:
        inputs = self.inputs.telling(on_problem, on_progress)
        run = Replay(without_dry_runs(self.policy), on_problem, Runners(self.running_times))
        steps = _timeline(inputs, self.additions.undated if self.additions.nodes else None)
        steps = self.cluster.applied_to(steps) if self.cluster else steps
        steps = unbound(steps, run.engine.state.plugins) if self.afresh else steps
        instants = runs.followed(run, steps, QuotaWarnings(on_problem, inputs.name, self.quota_places))
        instants = _told(self.name, instants, on_decision) if on_decision else instants
        meter = TeamMeter(teams_of=self.teams_of) if self.has_teams else None
        return _measure(self.name, run, instants, meter, self.afresh, self.with_maps)


def run_comparison(
    inputs: Inputs,
    policies: Mapping[str, Policy],
    files: Mapping[str, str],
    changes: Mapping[str, ClusterChange],
    afresh: bool,
    with_maps: bool,
    on_decision: Callable[[str, Decision], object] | None,
    jobs: int | None,
) -> tuple[Comparison, dict[str, Trend], list[Json]]:
    """The log is read once for what it records, and once for each other column. `files` has the paths of policies."""
    planned, shared = _planned(policies, changes), inputs.for_another_process()
    ahead = Lookahead[str, _Measured](jobs if shared else 1)
    # A column whose policy names no teams is given those of another, so that its rows can be compared.
    source = _source_of_teams(policies)
    grouping = policies.get(source, Policy())

    def follow(steps: Iterable[Step]) -> tuple[Recorded, _Measured]:
        run = Recorded(with_teams_of(Policy(), grouping), inputs.report)
        instants = runs.followed(run, steps, inputs.quota_warnings(grouping, files.get(source)))
        return run, _measure(RECORDED, run, instants, TeamMeter(), afresh, with_maps)

    stopwatch, census, provenance = Stopwatch(), NodeCensus(), Provenance()
    steps = stopwatch.watch(with_distinct_uids(runs.timeline(inputs)))
    steps = provenance.watch(steps) if inputs.are_several else steps
    recorded, first = follow(census.watch(steps) if changes else steps)
    clusters = {name: resized(change, census) for name, change in changes.items()}
    start, end = first.trend.span or (0, 0)
    has_teams = len(first.outcome.teams) > 1 or any(each.teams.quotas for each in policies.values())
    # If the log has no bindings, there is no recorded scheduler to compare with.
    has_record = bool(stopwatch.bindings or (stopwatch.seen_bound and (start == end or afresh)))
    if additions := provenance.additions() if has_record else Additions():
        _, first = follow(_timeline(inputs, additions.left_out, shows_progress=False))
    columns = [first._replace(outcome=replace(first.outcome, evictions=len(stopwatch.evicted)))] if has_record else []
    regrouped = [RECORDED] * bool(has_record and grouping.teams.quotas)
    has_quotas = grouping.teams.quotas or any(each.guarantee_mean for each in first.outcome.teams)
    running_times, replays = stopwatch.running_times(), dict[str, _Column]()
    for name, (policy_name, cluster_name) in planned.items():
        policy = policies[policy_name]
        shown_by = policy if policy.teams.quotas else with_teams_of(policy, grouping)
        regrouped += [name] * bool(has_teams and has_quotas and shown_by != policy)
        replays[name] = _Column(
            name=name,
            inputs=shared or inputs,
            policy=policy,
            quota_places=places_in(policy, files.get(policy_name)),
            cluster=None if cluster_name is None else clusters[cluster_name],
            running_times=running_times,
            additions=additions,
            has_teams=bool(has_teams),
            teams_of=None if shown_by == policy else shown_by,
            afresh=afresh,
            with_maps=with_maps,
        )
    callbacks = {"on_problem": inputs.report, "on_progress": inputs.on_progress, "on_decision": on_decision}
    with ahead:
        for index, name in enumerate(names := list(replays)):
            column = ahead.run(lambda each: replays[each].measure, name, names[index + 1 :], callbacks)
            outcome = replace(column.outcome, cluster=planned[name][1])
            if cluster := replays[name].cluster:
                outcome = replace(outcome, nodes_added=len(cluster.copies), nodes_removed=len(cluster.removed))
            columns.append(column._replace(outcome=outcome))
            start, end = column.trend.span or (start, end)
    if len({(team.pool, team.name) for each in columns for team in each.outcome.teams}) < 2:
        columns, regrouped = [each._replace(outcome=replace(each.outcome, teams=())) for each in columns], []
    has_no_nodes = not any(recorded.engine.state.ledger.existing_nodes()) and not first.trend.mean(GPU_TOTAL)
    result = Comparison(
        start=format_time(start),
        end=format_time(end),
        columns=tuple(each.outcome for each in columns),
        notes=(
            *["The input has no nodes, so nothing could start. Give a dump of nodes,devices beside it."] * has_no_nodes,
            *notes_on_timing(stopwatch, policies, start == end, 0 if afresh else stopwatch.seen_bound),
            *[_UNLIKE_REPLAY] * bool(running_times),
            *[_UNTIMED] * bool(stopwatch.bindings and stopwatch.untimed),
            *(_left_pending(first.outcome) if has_record else ()),
            *_left_out(additions),
            *(note for name, change in changes.items() for note in notes_on(name, change, census, clusters[name])),
            *(_displaced(each.outcome) for each in columns if each.outcome.displaced),
            *(
                f"{name} is shown by the teams and guarantees of {source}, although it did not run under them."
                for name in regrouped
            ),
        ),
        problem_count=inputs.tally.problem_count,
        problems=tuple(inputs.tally.problems),
    )
    return result, {each.outcome.name: each.trend for each in columns}, [one for each in columns for one in each.maps]


def _planned(policies: Iterable[str], changes: Iterable[str]) -> dict[str, tuple[str, str | None]]:
    """The policy and the changed cluster of each column, by the column's name."""
    pairs = [(policy, change) for change, policy in product([None, *changes], policies)]
    named = {policy if change is None else f"{policy} {change}": (policy, change) for policy, change in pairs}
    if len(named) < len(pairs):
        raise Invalid("two columns would have the same name; rename a policy or a cluster")
    return named


def _timeline(
    inputs: Inputs, edit: Callable[[Iterable[Record]], Iterable[Record]] | None, shows_progress: bool = True
) -> Iterator[Step]:
    """Each file is edited before they are merged, since any record may move the clock."""
    logs = [edit(as_event_log(log)) for log in inputs.read(shows_progress)] if edit else []
    return with_distinct_uids(instants_of(logs, inputs.report) if edit else runs.timeline(inputs))


def _source_of_teams(policies: Mapping[str, Policy]) -> str:
    """The first policy that names teams, or else the first that reads the log's quotas."""
    return min(
        policies, key=lambda name: (not (teams := policies[name].teams).quotas, not teams.read_quotas), default=""
    )


def _told(name: str, instants: Iterable[Instant], on_decision: Callable[[str, Decision], object]) -> Iterator[Instant]:
    for instant in instants:
        for decision in instant.decisions:
            on_decision(name, decision)
        yield instant


def without_dry_runs(policy: Policy) -> Policy:
    """Turns a dry-run descheduler off, since it would take time and change nothing."""
    return without_moves(policy) if policy.descheduler.dry_run else policy


def _measure(
    name: str,
    run: Replay | Recorded,
    instants: Iterable[Instant],
    meter: TeamMeter | None,
    afresh: bool,
    with_maps: bool,
) -> _Measured:
    engine, trend, evictions = run.engine, Trend(), 0
    card = Scorecard(engine.state.plugins, counts_bound=afresh)
    camera, displaced = Camera(engine, name) if with_maps else None, 0
    for instant in instants:
        trend.add(instant.time, figures_of(engine))
        card.note_sightings(instant.sightings, instant.replacements)
        for reserve in filter(lambda each: each.type == "reserve", instant.decisions):
            card.note_start(reserve.uid)
        displaced += instant.displaced
        card.add(engine, instant.time, instant.changed)
        evictions += sum(each.type == "evict" and not each.dry_run for each in instant.decisions)
        if meter:
            meter.add(engine, instant)
        if camera:
            camera.add(engine, instant)
    figures, levels = figures_of(engine), (level.name.lower() for level in Alignment)
    by_size = card.waits_by_size(trend.span[1] if trend.span else 0)
    overall = _size_class([each for pods in by_size.values() for each in pods])
    outcome = Outcome(
        name=name,
        recorded=isinstance(run, Recorded),
        gpu_mean_percent=percent(trend.mean(GPU_USED), trend.mean(GPU_TOTAL)),
        gpu_end_percent=percent(figures[GPU_USED], figures[GPU_TOTAL]),
        free_nodes_mean=round(trend.mean(FREE_NODES), 2),
        free_nodes_end=figures[FREE_NODES],
        waiting_end=figures[WAITING],
        alignment={level: card.alignment[level] for level in levels if card.alignment[level]},
        sizes={size: _size_class(pods) for size, pods in by_size.items()},
        evictions=evictions,
        displaced=displaced,
        teams=team_usages(meter) if meter else (),
        pods=overall.pods,
        never_started=overall.never_started,
        waits=overall.waits,
    )
    return _Measured(outcome, trend, camera.maps(one=True) if camera else [])


def _size_class(pods: list[tuple[int, bool]]) -> SizeClass:
    return SizeClass(len(pods), sum(not started for _, started in pods), waits_of([wait for wait, _ in pods]))


def _displaced(outcome: Outcome) -> str:
    pods = counted(outcome.displaced, "pod")
    return f"Under {outcome.name}, {pods} had to be placed again: the log removed the node, or bound a pod over it."


def _left_out(additions: Additions) -> Iterator[str]:
    for noun, names in (("node", additions.nodes), ("pod", additions.pods)):
        if names:
            which = f"{counted(len(names), noun)} ({some(sorted(names))})"
            yield f"{RECORDED} leaves out {which}, given beside the record and unknown to it. No other column does."


def _left_pending(recorded: Outcome) -> Iterator[str]:
    if recorded.waiting_end:
        pods = counted(recorded.waiting_end, "pod")
        yield f"The record ends with {pods} pending, which its scheduler may not have tried. Each policy tries them."


def notes_on_timing(
    stopwatch: Stopwatch, policies: Mapping[str, Policy], is_dump: bool, stayed: int = 0
) -> Iterator[str]:
    if not stopwatch.bindings and not is_dump:
        yield "The log records no pod being bound, so each pod's running time is from its arrival to its end."
    if stayed:
        bound = counted(stayed, "pod")
        yield f"{bound} first seen bound stayed in place. --afresh lets each policy place those with devices too."
    if stopwatch.untimed_ends:
        pods = counted(stopwatch.untimed_ends, "pod")
        yield f"The ends of {pods} have no times, so they came in the log's order. `topostream record` writes times."
    for name, policy in policies.items():
        if policy.descheduler.strategies and policy.descheduler.dry_run:
            yield f"{name} moved no pod, since its descheduler has dryRun: true."
