"""`replay`, for programs."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import chain
from typing import TYPE_CHECKING

from connectors.logs.problems import Problem
from connectors.logs.writer import open_lines
from streams.allocation import Engine
from streams.model import Decision, Policy
from streams.replay.journal_replay import JournalReplay
from streams.replay.replay import Replay
from streams.replay.timeline import read_ahead
from topostream import runs
from topostream.inputs import FilePath, Inputs
from topostream.summary import Summary
from topostream.text.layout import Section
from topostream.text.policies import describe_policy, policy_section
from topostream.text.summary import summary_sections
from topostream.web.plots import plots_of
from topostream.web.report import ROWS, open_report

if TYPE_CHECKING:
    from topostream.web.camera import Camera

NOT_SCHEDULED = "No pod was scheduled under it. The bindings are the input's own."


def replay(
    logs: FilePath | Iterable[FilePath],
    *,
    policy: Policy | FilePath | None = None,
    out: FilePath | None = None,
    report: FilePath | None = None,
    strict: bool = False,
    on_decision: Callable[[Decision], object] | None = None,
    on_problem: Callable[[Problem], object] | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Summary:
    """Schedules the pending pods of event logs, dumps or manifests, merged by time.

    A journal, given alone and with no `policy`, gives the decisions of the run that wrote it.

    Decisions go to the file `out`, which appears only when complete, and to `on_decision`. A bad
    line or object goes to `on_problem` and the rest is replayed; with `strict` it raises instead.
    `on_progress` is given the number of bytes of each read. `report` names a page of HTML to write.

    Raises InputError for a log or policy that cannot be used, and OSError if an output cannot be written.
    """
    inputs = Inputs(logs, policy, [out, report], strict, on_problem, on_progress)
    tally, placements = inputs.tally, list[Decision]()
    run, instants = runs.replayed(inputs)
    with (
        open_report(report, inputs.name) as page,
        nullcontext() if out is None else open_lines(os.fspath(out)) as write,
    ):
        camera = page and _camera_on(run.engine)

        def decisions() -> Iterator[Decision]:
            for instant in chain(instants, run.finish()) if isinstance(run, Replay) else instants:
                tally.add_instant(instant, run.engine)
                if camera:
                    camera.add(run.engine, instant)
                yield from instant.decisions

        for decision in read_ahead(decisions()):
            if camera and decision.type == "reserve" and len(placements) < ROWS:
                placements.append(decision)
            if write:
                write(decision.to_json())
            if on_decision:
                on_decision(decision)
        summary = tally.summary(run)
        if page and camera:
            sections = policy_of(run, inputs), *summary_sections(summary, placements)
            page.write("Replay", sections, plots_of({"replay": tally.trend}), camera.maps())
    return summary


def policy_of(run: runs.Run, inputs: Inputs) -> Section:
    if isinstance(run, JournalReplay):
        teams = f"The teams are from {describe_policy(inputs.policy, inputs.policy_path)}" if inputs.policy else ""
        return policy_section(run.engine.policy, "the journal's own, as it was at the end", teams)
    return policy_section(inputs.policy, inputs.policy_path, "" if isinstance(run, Replay) else NOT_SCHEDULED)


def _camera_on(engine: Engine) -> "Camera":
    from topostream.web.camera import Camera  # Imported here, so that a replay without a report starts faster.

    return Camera(engine)
