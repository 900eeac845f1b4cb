"""The commands that read logs, for programs."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from datetime import UTC, datetime
from itertools import chain, islice
from typing import get_args

from connectors.logs.problems import Problem
from connectors.logs.records import Record
from connectors.logs.writer import open_lines
from streams.descheduler.rounds import run_round
from streams.journal.entries import as_event_log
from streams.model.decision import Decision
from streams.model.instants import time_of
from streams.model.policy import Policy, StrategyName
from streams.simulation.journal_replay import JournalReplay
from streams.simulation.replay import Instant, Replay
from topostream.descheduling import Descheduling, describe_round
from topostream.inputs import FilePath, Inputs
from topostream.policy_file import without_effect
from topostream.summary import Summary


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
    inputs = Inputs(logs, policy, out, strict, on_problem, on_progress)
    tally, policy = inputs.tally, inputs.policy
    run, instants = _start(inputs.read(), policy, inputs.report)
    with nullcontext() if out is None else open_lines(os.fspath(out)) as write:
        for instant in instants:
            tally.add_instant(instant, run.engine)
            for decision in instant.decisions:
                if write:
                    write(decision.to_json())
                if on_decision:
                    on_decision(decision)
    return tally.summary(run, without_effect(policy or Policy()))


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
    inputs = Inputs(logs, policy, None, strict, on_problem)
    chosen = inputs.policy or Policy()
    placing = _with_strategies(chosen, ()).model_copy(update={"preemption": False})
    run, clock = Replay(placing, inputs.report), 0
    for instant in run.run([as_event_log(log) for log in inputs.read()]):
        clock = instant.time
    now = clock if at is None else time_of(at.astimezone(UTC))
    engine = run.engine
    engine.policy = _with_strategies(chosen, chosen.descheduler.strategies or get_args(StrategyName))
    # The dump's pending pods have only just been placed, whenever it was taken.
    for entry in [entry for entry in engine.state.entries.values() if entry.grant and entry.reserved_at == clock]:
        engine.state.set_entry(entry._replace(reserved_at=now))
    return describe_round(run_round(engine, now, explain=True), engine)


def _with_strategies(policy: Policy, strategies: tuple[StrategyName, ...]) -> Policy:
    return policy.model_copy(update={"descheduler": policy.descheduler.model_copy(update={"strategies": strategies})})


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
    return run, chain(run.run([as_event_log(log) for log in logs]), run.finish_moves())
