"""Keeps a run's past, so that questions can be asked about any moment of it."""

from collections.abc import Iterable

from streams.inspection.archive import Archive
from streams.replay.instant import Instant
from streams.replay.journal_replay import JournalReplay
from topostream.inputs import Inputs
from topostream.runs import Run


def archived(run: Run, instants: Iterable[Instant], inputs: Inputs, only: str | None = None) -> Archive:
    if isinstance(run, JournalReplay):
        archive = Archive(lambda: run.engine, only, partitions_of=run.partitions_of, is_live=not run.is_simulated)
        archive.add(run.start, set(), ())
    else:
        archive = Archive(lambda: run.engine, only, is_dump=inputs.are_files)
    for instant in instants:
        archive.add(instant.time, instant.changed, instant.ended)
    if not archive.times:
        archive.add(0, set(), ())
    return archive
