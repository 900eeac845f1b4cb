"""How many nodes of a kind a log's pods need."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from connectors.logs.problems import Problem
from connectors.logs.spool import Spool
from streams.allocation import State, quota_problems
from streams.inspection.words import counted, describe_seconds, some
from streams.model import Policy
from streams.model.instants import SECOND, format_time
from streams.replay.instant import Instant
from streams.replay.replay import Replay
from streams.replay.resizing.attempt import Goal, SizeAttempt, attempt
from streams.replay.resizing.census import NodeCensus
from streams.replay.resizing.counting import FloorCount
from streams.replay.resizing.fleet import Fleet
from streams.replay.resizing.search import Probe, Search
from streams.replay.running_times import Runners, Stopwatch, with_distinct_uids
from streams.replay.timeline import EndOfInstant, Report, Step
from streams.replay.unbinding import unbound
from topostream import runs
from topostream.comparing import notes_on_timing, without_dry_runs
from topostream.inputs import Inputs
from topostream.processes import Lookahead
from topostream.summary import MOST_LISTED, Waits, waits_of

_PLOTTED_PERCENTS = -10, -5, 5, 10  # how far from the answer the plot's other sizes are


@dataclass(frozen=True, slots=True, kw_only=True)
class SizeRun:
    """One replay. Its figures are None if it was stopped, and leave out the pods that no number of nodes helps."""

    nodes: int
    meets: bool
    late_pod: str | None  # the one that waited longest, if any waited too long
    unhelped_count: int  # how many pods were known by then to wait too long at any size
    stopped_at: str | None
    late: int | None
    waiting_end: int | None
    waits: Waits | None
    gpu_mean_percent: float | None


@dataclass(frozen=True, slots=True)
class UnhelpedPod:
    """A pod that waits too long although nodes of the kind are never used."""

    pod: str
    started: bool
    wait_seconds: float
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Sizing:
    nodes: int | None  # None if the most nodes that can be tried are too few
    selector: str
    max_wait_seconds: float
    nodes_in_log: int
    floor: int
    like: str  # the node that is copied
    start: str
    end: str
    runs: tuple[SizeRun, ...]
    unhelped_count: int
    unhelped: tuple[UnhelpedPod, ...]  # the first 1,000
    notes: tuple[str, ...]
    problem_count: int
    problems: tuple[Problem, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `topostream size --json` prints."""
        return asdict(self)


class _Log:
    """A log that has been read once, with what that showed."""

    def __init__(self, inputs: Inputs, path: Path) -> None:
        self.stopwatch, self.census, self.start, self.end = Stopwatch(), NodeCensus(), 0, 0
        steps = self.census.watch(self.stopwatch.watch(with_distinct_uids(runs.timeline(inputs))))
        self.steps = Spool(self._timed(steps), path)
        self.running_times = self.stopwatch.running_times()

    def _timed(self, steps: Iterable[Step]) -> Iterator[Step]:
        is_first = True
        for step in steps:
            if isinstance(step, EndOfInstant):
                self.start, self.end, is_first = step.time if is_first else self.start, step.time, False
            yield step if isinstance(step, EndOfInstant) or not step.entry else step._replace(entry=None)


class _Replays(NamedTuple):
    """All that the replays of a search share. It may be sent to another process."""

    log: _Log
    fleet: Fleet
    policy: Policy
    goal: Goal
    afresh: bool
    stops_early: bool

    def of(
        self, probe: Probe, on_problem: Report, on_replay: Callable[[int, float], object] | None
    ) -> tuple[SizeAttempt, list[str]]:
        """Also gives what is wrong with the quotas, since a small cluster may not cover the guarantees."""
        run = Replay(without_dry_runs(self.policy), on_problem, Runners(self.log.running_times))
        cluster = self.fleet.of_size(probe.size)
        steps = cluster.applied_to(self.log.steps)
        steps = unbound(steps, run.engine.state.plugins) if self.afresh else steps
        instants = chain(run.follow(steps), run.finish()) if self.goal.must_start else run.follow(steps)
        instants = _told(instants, partial(on_replay, probe.size), self.log) if on_replay else instants
        spare = self.fleet.like_one_more(cluster) if probe.may_excuse else set()
        found = attempt(run.engine, instants, self.goal, spare, self.stops_early)
        return found, list(_wrong_quotas(run.engine.state))


def run_sizing(
    inputs: Inputs,
    selector: str,
    max_wait: int,
    afresh: bool,
    with_plot: bool,
    on_replay: Callable[[int, float], object] | None,
    on_run: Callable[[SizeRun], object] | None,
    jobs: int | None,
) -> Sizing:
    policy = inputs.policy or Policy()
    wrong_quotas: dict[int, list[str]] = {}  # by size
    with TemporaryDirectory() as folder, Lookahead[tuple[Probe, int], tuple[SizeAttempt, list[str]]](jobs) as ahead:
        log = _Log(inputs, Path(folder, "steps"))
        fleet = Fleet(log.census, selector)
        # Otherwise a log that ends too soon to show a long wait would need no nodes at all.
        goal = Goal(max_wait, must_start=log.end - log.start <= max_wait or not log.stopwatch.has_seen_an_end)
        replays = _Replays(log, fleet, policy, goal, afresh, stops_early=not with_plot)
        callbacks = {"on_problem": inputs.report, "on_replay": on_replay}

        def replay(probe: Probe, likely: Iterable[Probe]) -> SizeAttempt:
            # A replay that was started before pods were excused had other limits, and is of no use afterwards.
            excused = len(goal.excused)
            found, wrong_quotas[probe.size] = ahead.run(
                lambda key: partial(replays.of, key[0]),
                (probe, excused),
                ((each, excused) for each in likely),
                callbacks,
            )
            return found

        def tell(size: int) -> None:
            if on_run:
                on_run(_run_of(search, size))

        names = [each.name for each in fleet.matched]
        counting = FloorCount(log.steps, log.running_times, log.census, names, policy)
        floor = partial(counting.floor, max_wait, log.end, goal.must_start)
        search = Search(goal, replay, floor, counting.pods_of_other_nodes(), tell)
        if (nodes := search.fewest(fleet.most)) is not None and with_plot:
            search.also_try(_plotted(nodes, fleet.most))
            nodes = search.fewest(fleet.most)
    tried = tuple(_run_of(search, size) for size in sorted(search.attempts) if search.verdict(size) is not None)
    unhelped = sorted(search.unhelped.values(), key=lambda each: (each.started, -each.length, each.name))
    return Sizing(
        nodes=nodes,
        selector=selector,
        max_wait_seconds=max_wait / SECOND,
        nodes_in_log=len(fleet.matched),
        floor=search.floor if nodes is None else min(nodes, search.floor),
        like=fleet.original.name,
        start=format_time(log.start),
        end=format_time(log.end),
        runs=tried,
        unhelped_count=len(unhelped),
        unhelped=tuple(
            UnhelpedPod(each.name, each.started, each.length / SECOND, each.message) for each in unhelped[:MOST_LISTED]
        ),
        notes=(
            *_notes_on_nodes(fleet, bool(unhelped)),
            *(() if afresh or nodes is None else _notes_on_bound_pods(fleet, nodes, search.floor)),
            *_notes_on_search(search, nodes, tried),
            *(() if nodes is None else wrong_quotas[nodes]),
            *_notes_on_log(log, goal),
            *notes_on_timing(log.stopwatch, {"The policy": policy}, log.start == log.end),
        ),
        problem_count=inputs.tally.problem_count,
        problems=tuple(inputs.tally.problems),
    )


def _told(instants: Iterable[Instant], tell: Callable[[float], object], log: _Log) -> Iterator[Instant]:
    tell(0)
    for instant in instants:
        tell(min(1, (instant.time - log.start) / (log.end - log.start)) if log.end > log.start else 1)
        yield instant


def _wrong_quotas(state: State) -> Iterator[str]:
    if state.teams.active:
        state.teams.refresh()
        yield from (f"At this size, {quota.title}: {message}" for quota, message in quota_problems(state))


def _plotted(nodes: int, most: int) -> list[int]:
    """At least two sizes on each side, also where a few per cent are less than a node."""
    steps = (round(nodes * each / 100) or each // 5 for each in _PLOTTED_PERCENTS)
    return sorted({min(most, max(0, nodes + step)) for step in (*steps, -2, 2)})


def _run_of(search: Search, size: int) -> SizeRun:
    found, goal = search.attempts[size], search.goal
    late, is_whole = goal.late_in(found), found.stopped_at is None
    waits = [wait for uid, wait in found.waits.items() if uid not in goal.excused]
    lengths = [each.length for each in waits] + [0 for uid in found.at_once if uid not in goal.excused]
    longest = max((found.waits[uid] for uid in late), key=lambda each: each.length, default=None)
    return SizeRun(
        nodes=size,
        meets=not late,
        late_pod=longest.name if longest else None,
        unhelped_count=len(search.unhelped),
        stopped_at=None if found.stopped_at is None else format_time(found.stopped_at),
        late=len(late) if is_whole else None,
        waiting_end=sum(each.is_waiting for each in waits) if is_whole else None,
        waits=waits_of(lengths) if is_whole else None,
        gpu_mean_percent=found.gpu_mean_percent if is_whole else None,
    )


def _notes_on_nodes(fleet: Fleet, has_unhelped: bool) -> Iterator[str]:
    if len(fleet.kinds) > 1:
        kinds = some([f"{len(kind):,} like {kind[0].name}" for kind in fleet.kinds])
        yield (
            f"The selector matches unlike nodes: {kinds}. The largest are kept first, and any more are like "
            f"{fleet.original.name}, so the answer holds only for that mix. A narrower selector sizes one kind."
        )
    if passing := len(fleet.matched) - len(fleet.lasting):
        yield (
            f"{passing:,} of the matching nodes came late, left, or were never in service. They are left out at "
            "every size, and each node that is counted is there all through the log."
        )
    if fleet.original.has_failed_devices:
        yield f"{fleet.original.name} has failed devices, and so have its copies."
    if fleet.otherwise_tainted:
        yield (
            f"The taints of {some(fleet.otherwise_tainted)} differ from those of {fleet.original.name} and its copies. "
            "A node counts even if no pod tolerates its taints."
        )
    if has_unhelped and (keys := fleet.labels_that_differ()):
        yield (
            f"Copies have the labels of {fleet.original.name}, and other matching nodes differ in {some(keys)}. If the "
            "pods that are not helped need those nodes, size them with a narrower selector."
        )


def _notes_on_bound_pods(fleet: Fleet, nodes: int, floor: int) -> Iterator[str]:
    if nodes > floor and (stayed := sum(each.first_seen_bound for each in fleet.lasting[:nodes])):
        yield (
            f"{counted(stayed, 'pod')} first seen bound to these nodes stayed in place. --afresh places those with "
            "devices anew, and fewer nodes may then do."
        )


def _notes_on_search(search: Search, nodes: int | None, tried: tuple[SizeRun, ...]) -> Iterator[str]:
    if search.has_left_out_others:
        yield (
            "Pods that cannot run on these nodes wait too long however many there are, so no such pod is held to the "
            "limit. Size the nodes that they use first."
        )
    if nodes is None:
        return
    if larger := [f"{each.nodes:,}" for each in tried if each.nodes > nodes and not each.meets]:
        yield f"Waits do not always fall as nodes are added: a pod waits too long with {some(larger)}. Leave a margin."
    if waiting := next(each.waiting_end for each in tried if each.nodes == nodes):
        yield f"The log ends with {counted(waiting, 'pod')} waiting, so far within the limit. They might yet pass it."
    if nodes == 0:
        yield "The pods that are held to the limit, if there are any, meet it without these nodes."


def _notes_on_log(log: _Log, goal: Goal) -> Iterator[str]:
    if log.start == log.end:
        yield "No time passes in the input, so the answer is the number of nodes that hold all its pods at once."
    elif goal.must_start:
        span = describe_seconds((log.end - log.start) / SECOND)
        why = f"The log lasts only {span}" if log.stopwatch.has_seen_an_end else "No pod ends in the log"
        yield f"{why}, so a pod that has not started by its end counts as waiting too long."
