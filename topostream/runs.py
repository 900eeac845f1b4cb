"""Starts the kind of run that a command needs, on the logs that it is given."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, islice

from connectors.logs.problems import InputError, Problem
from connectors.logs.records import Record
from streams.journal.event_log import as_event_log
from streams.model import Invalid, Policy
from streams.model.instants import time_of
from streams.replay.instant import Instant
from streams.replay.journal_replay import JournalReplay
from streams.replay.recorded import Recorded
from streams.replay.replay import Replay
from streams.replay.timeline import Step, instants, starts_later, up_to
from topostream.inputs import Inputs
from topostream.quota_warnings import QuotaWarnings

Run = Replay | JournalReplay | Recorded


def replayed(inputs: Inputs, at: datetime | None = None) -> tuple[Replay | JournalReplay, Iterator[Instant]]:
    """A journal that is given alone and with no policy is replayed as it ran."""
    logs, warnings = inputs.read(), inputs.quota_warnings(inputs.policy, inputs.policy_path)
    if inputs.policy is None and is_a_journal(logs):
        journal = JournalReplay(warnings.watch(logs[0]), inputs.report, time_at(at) if at else None)
        if at and journal.start > time_at(at):
            raise InputError(Problem(inputs.name, None, starts_later(journal.start, time_at(at))))
        return journal, checked(journal, journal.run(), warnings)
    run = Replay(inputs.policy or Policy(), inputs.report)
    return run, followed(run, timeline(inputs, at, logs), warnings)


def recorded(inputs: Inputs, at: datetime | None = None) -> tuple[Recorded, Iterator[Instant]]:
    run = Recorded(inputs.policy or Policy(), inputs.report)
    return run, followed(run, timeline(inputs, at), inputs.quota_warnings(inputs.policy, inputs.policy_path))


def is_a_journal(logs: list[Iterator[Record]]) -> bool:
    """Whether a journal is given alone. The line that it reads is put back."""
    if len(logs) != 1:
        return False
    head = list(islice(logs[0], 1))
    logs[0] = chain(head, logs[0])
    return bool(head and head[0].entry)


def followed(run: Replay | Recorded, steps: Iterable[Step], warnings: QuotaWarnings) -> Iterator[Instant]:
    return checked(run, run.follow(warnings.watch(steps)), warnings)


def checked(run: Run, instants: Iterable[Instant], warnings: QuotaWarnings) -> Iterator[Instant]:
    for instant in instants:
        warnings.check(run.engine.state)
        yield instant


def timeline(inputs: Inputs, at: datetime | None = None, logs: Iterable[Iterable[Record]] = ()) -> Iterator[Step]:
    steps = instants([as_event_log(log) for log in logs or inputs.read()], inputs.report)
    try:
        yield from steps if at is None else up_to(steps, time_at(at))
    except Invalid as error:
        raise InputError(Problem(inputs.name, None, str(error))) from None


def time_at(moment: datetime) -> int:
    return time_of(moment.astimezone(UTC))
