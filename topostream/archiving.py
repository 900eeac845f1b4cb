"""Keeps a run's past, so that questions can be asked about any moment of it."""

from collections.abc import Iterable

from streams.inspection.archive import Archive
from streams.replay.instant import Instant
from streams.replay.journal_replay import JournalReplay
from topostream.runs import Run


def archived(run: Run, instants: Iterable[Instant], only: str | None = None) -> Archive:
    archive = Archive(lambda: run.engine, only)
    if isinstance(run, JournalReplay):
        archive.add(run.start, set(), ())
    for instant in instants:
        archive.add(instant.time, instant.changed, instant.ended)
    if not archive.times:
        archive.add(0, set(), ())
    return archive
