"""Who used the GPUs: chooses how to follow the input, and adds up a period of it."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple

from connectors.logs.problems import InputError, Problem
from connectors.logs.records import Record
from streams.inspection.trend import Trend
from streams.inspection.words import counted
from streams.journal.event_log import as_event_log
from streams.model import Policy
from streams.model.instants import format_time
from streams.model.pod import bound_node
from streams.replay.instant import Instant
from streams.replay.journal_replay import JournalReplay
from streams.replay.metering.meter import TeamMeter
from streams.replay.metering.regrouping import with_teams_of
from streams.replay.recorded import Recorded
from streams.replay.replay import Replay
from streams.replay.running_times import Runners, Stopwatch, with_distinct_uids
from topostream import runs
from topostream.inputs import Inputs
from topostream.quota_warnings import QuotaWarnings
from topostream.spreadsheet import usage_csv
from topostream.summary import NO_WAITS, Waits, waits_of
from topostream.team_usage import ModelUsage, TeamUsage, gpu_hours, model_usages, team_titles, team_usages

_JOURNAL = "The journal is counted as it happened."
_RECORDED = "The input is counted as it happened, by its own bindings."
_UNBOUND = (
    "The input has no bound pod, so it was replayed. A pod ends when the log says, so one that starts late runs for "
    "less. `compare` lets it run its full time."
)
_REPLAYED = "The input was replayed. As in `compare`, each pod runs for as long as it did, whenever it starts."


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    start: str
    end: str
    replayed: bool  # if not, the input was counted as it happened
    gpu_hours: float
    guaranteed_gpu_hours: float
    borrowed_gpu_hours: float
    models: tuple[ModelUsage, ...]
    teams: tuple[TeamUsage, ...]
    notes: tuple[str, ...]
    problem_count: int
    problems: tuple[Problem, ...]
    # These three are over the pods of all teams.
    pods: int = 0
    never_started: int = 0
    waits: Waits = NO_WAITS

    def to_dict(self) -> dict[str, Any]:
        """What `topostream usage --json` prints."""
        return asdict(self)

    def to_csv(self) -> str:
        """What `topostream usage --csv` prints."""
        return usage_csv(self.start, self.end, self.teams)


class _Reading(NamedTuple):
    run: runs.Run
    instants: Iterable[Instant]
    note: str
    teams_of: Policy | None = None  # if the teams are not the run's own


def run_usage(
    inputs: Inputs, start: datetime | None, end: datetime | None, replay: bool, with_trends: bool
) -> tuple[Usage, dict[str, Trend], runs.Run]:
    since, until = (None if each is None else runs.time_at(each) for each in (start, end))
    if since is not None and until is not None and until <= since:
        raise _error(inputs, f"the period ends at {format_time(until)}, which is not after its start")
    stopwatch, warnings = Stopwatch(), inputs.quota_warnings(inputs.policy, inputs.policy_path)
    run, instants, note, teams_of = _reading_of(inputs, replay, stopwatch, warnings)
    meter, last, cut_at = TeamMeter(since, teams_of, with_trends), None, None
    for instant in instants:
        if until is not None and instant.time >= until:
            if last is None:
                raise _error(inputs, f"the input starts at {format_time(instant.time)}, and the period ends before it")
            cut_at = until
            break
        meter.add(run.engine, instant)
        last = instant.time
        if meter.regrouping:
            warnings.check(meter.regrouping.engine.state)
    if cut_at is None and since is not None and last is not None and last < since:
        raise _error(inputs, f"the input ends at {format_time(last)}, and the period starts after it")

    teams, accounts = team_usages(meter, cut_at), meter.accounts.by_name
    used = sum(each.used.total() for each in accounts.values())
    guaranteed = sum(each.guaranteed.total() for each in accounts.values())
    is_cut_short = (since is not None and since < meter.start) or (until is not None and meter.now < until)
    result = Usage(
        start=format_time(meter.start),
        end=format_time(meter.now),
        replayed=isinstance(run, Replay),
        gpu_hours=gpu_hours(used),
        guaranteed_gpu_hours=gpu_hours(guaranteed),
        borrowed_gpu_hours=gpu_hours(used - guaranteed),
        models=model_usages(accounts.values()),
        teams=teams,
        notes=(
            note,
            *["The input covers only this part of the period."] * is_cut_short,
            *["No time passes in it, so there are no GPU-hours. `topostream record` gives a log that has them."]
            * (meter.start == meter.now),
            *_notes(inputs, run, stopwatch, teams),
        ),
        problem_count=inputs.tally.problem_count,
        problems=tuple(inputs.tally.problems),
        pods=sum(each.pods for each in teams),
        never_started=sum(each.never_started for each in teams),
        waits=waits_of([each.length for waits in meter.waits.finish(meter.now)[0].values() for each in waits]),
    )
    trends = {title: accounts[key].trend for key, title in team_titles(teams).items()}
    return result, {title: each for title, each in trends.items() if each and any(map(each.mean, range(2)))}, run


def _reading_of(inputs: Inputs, replay: bool, stopwatch: Stopwatch, warnings: QuotaWarnings) -> _Reading:
    logs, policy = inputs.read(shows_progress=False), inputs.policy or Policy()
    if runs.is_a_journal(logs) and not replay:
        journal = JournalReplay(warnings.watch(inputs.read()[0]), inputs.report)
        instants: Iterable[Instant] = chain([Instant(journal.start)], journal.run())
        if inputs.policy:
            return _Reading(journal, instants, _JOURNAL, with_teams_of(journal.engine.policy, policy))
        return _Reading(journal, runs.checked(journal, instants, warnings), _JOURNAL)

    has_bound_pods = any(_is_bound(record) for log in logs for record in as_event_log(log))
    if not (has_bound_pods and replay):
        run = Recorded(policy, inputs.report) if has_bound_pods else Replay(policy, inputs.report)
        instants = runs.followed(run, stopwatch.watch(runs.timeline(inputs)), warnings)
        return _Reading(run, instants, _RECORDED if has_bound_pods else _UNBOUND)
    for _ in stopwatch.watch(with_distinct_uids(runs.timeline(inputs, logs=inputs.read(shows_progress=False)))):
        pass
    run = Replay(policy, inputs.report, Runners(stopwatch.running_times()))
    return _Reading(run, runs.followed(run, with_distinct_uids(runs.timeline(inputs)), warnings), _REPLAYED)


def _is_bound(record: Record) -> bool:
    return record.item.get("kind") == "Pod" and bool(bound_node(record.item))


def _notes(inputs: Inputs, run: runs.Run, stopwatch: Stopwatch, teams: tuple[TeamUsage, ...]) -> Iterator[str]:
    if not isinstance(run, Replay) and inputs.policy:
        yield "The policy only supplied the teams. --replay schedules the pods under it."
    elif isinstance(run, Recorded) and not stopwatch.bindings and (left := sum(each.never_started for each in teams)):
        yield f"It shows no pod being bound, so {counted(left, 'pending pod')} used nothing. --replay places them."
    has_nodes = run.engine.state.ledger.existing_nodes() or any(each.models for each in teams)
    if isinstance(run, Replay) and not has_nodes:
        yield "The input has no nodes, so nothing could start. Give a dump of nodes,devices beside it."
    if stopwatch.untimed_ends:
        pods = counted(stopwatch.untimed_ends, "pod")
        yield f"The ends of {pods} have no times, so their GPU-hours are rough. `topostream record` writes times."


def _error(inputs: Inputs, cause: str) -> InputError:
    return InputError(Problem(inputs.name, None, cause))
