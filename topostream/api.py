"""Replay, for programs."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain, islice

from connectors.logs.cursor import STANDARD_INPUT
from connectors.logs.problems import InputError, Problem
from connectors.logs.reader import read_log
from connectors.logs.records import Record, Skipped
from connectors.logs.writer import open_lines
from streams.journal.entries import as_event_log
from streams.model.decision import Decision
from streams.model.policy import Policy
from streams.simulation.journal_replay import JournalReplay
from streams.simulation.replay import Instant, Replay
from topostream.policy_file import load_policy, without_effect
from topostream.summary import Summary
from topostream.tally import Tally

FilePath = str | os.PathLike[str]


def replay(
    logs: FilePath | Iterable[FilePath],
    *,
    policy: Policy | FilePath | None = None,
    out: FilePath | None = None,
    strict: bool = False,
    on_decision: Callable[[Decision], object] | None = None,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Summary:
    """Schedules the pending pods of event logs, dumps or manifests, merged by time.

    A journal, given alone and with no `policy`, gives the decisions of the run that wrote it.

    Decisions go to the file `out`, which appears only when complete, and to `on_decision`. A bad
    line or object goes to `on_problem` and the rest is replayed; with `strict` it raises instead.
    `on_progress` is given the number of bytes of each read.

    Raises InputError for a log or policy that cannot be used, and OSError if `out` cannot be written.
    """
    paths = [os.fspath(path) for path in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
    check_paths(paths if policy is None or isinstance(policy, Policy) else [*paths, os.fspath(policy)], out)
    if policy is not None and not isinstance(policy, Policy):
        policy = load_policy(policy)
    tally = Tally()

    def report(problem: Problem) -> None:
        if strict:
            raise InputError(problem)
        tally.add_problem(problem)
        if on_problem:
            on_problem(problem)

    def records(path: str) -> Iterator[Record]:
        for result in read_log(path, on_progress):
            if isinstance(result, Record):
                yield result
            elif isinstance(result, Skipped):
                tally.skipped[result.kind] += 1
            else:
                report(result)

    run, instants = _start([records(path) for path in paths], policy, report)
    with nullcontext() if out is None else open_lines(os.fspath(out)) as write:
        for instant in instants:
            tally.add_instant(instant, run.engine)
            for decision in instant.decisions:
                if write:
                    write(decision.to_json())
                if on_decision:
                    on_decision(decision)
    return tally.summary(run.engine, without_effect(policy or Policy()), isinstance(run, JournalReplay))


def _start(
    logs: list[Iterator[Record]], policy: Policy | None, report: Callable[[Problem], None]
) -> tuple[Replay | JournalReplay, Iterator[Instant]]:
    if len(logs) == 1 and policy is None:
        head = list(islice(logs[0], 1))
        logs = [chain(head, logs[0])]
        if head and head[0].entry:
            journal = JournalReplay(logs[0], report)
            return journal, journal.run()
    run = Replay(policy or Policy(), report)
    return run, run.run([as_event_log(log) for log in logs])


def check_paths(inputs: list[str], out: FilePath | None) -> None:
    if inputs.count(STANDARD_INPUT) > 1:
        raise InputError(Problem("<stdin>", None, "standard input can be read only once"))
    for path in inputs:
        if out is not None and os.path.isfile(out) and os.path.isfile(path) and os.path.samefile(path, out):
            raise InputError(Problem(path, None, "it is both input and output, and would be overwritten"))
