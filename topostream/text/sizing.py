"""A sizing for a person to read."""

from collections.abc import Iterator

from streams.inspection.words import counted, describe_seconds
from topostream.sizing import SizeRun, Sizing
from topostream.text.layout import Best, Section, listed
from topostream.text.summary import notes_section
from topostream.text.usage import WAIT_FIGURES, describe_overall_waits, describe_waits


def sizing_sections(result: Sizing) -> Iterator[Section]:
    timed = result.start != result.end
    yield Section(f"From {result.start} to {result.end}" if timed else f"At {result.end}", None, list(_answer(result)))
    has_gpus = any(each.gpu_mean_percent for each in result.runs)
    headers = "nodes", "result", *[f"waits: {WAIT_FIGURES}"] * timed, *["GPU use"] * has_gpus

    def line(run: SizeRun) -> tuple[str, ...]:
        waits = describe_waits(1, 0, run.waits, timed) if run.waits else "-"
        use = "-" if run.gpu_mean_percent is None else f"{run.gpu_mean_percent:g}%"
        verdict = Best("enough: the answer") if run.nodes == result.nodes else describe_run(run)
        return f"{run.nodes:,}", verdict, *[waits] * timed, *[use] * has_gpus

    yield Section("Sizes tried", headers, [line(each) for each in result.runs])
    pods = [
        (each.pod, describe_seconds(each.wait_seconds) if each.started else "never starts", each.message)
        for each in result.unhelped
    ]
    title = "Pods that wait too long although such nodes stand empty"
    yield listed(title, ("pod", "wait", "why"), pods)._replace(total=result.unhelped_count)
    yield notes_section(result.notes, result.problem_count, result.problems)


def describe_run(run: SizeRun) -> str:
    if run.meets:
        return "enough"
    if run.late is None:
        return f"too few: {run.late_pod} had waited too long by {run.stopped_at}"
    return f"too few: {run.late_pod}{f' and {run.late - 1:,} more' * (run.late > 1)} waited too long"


def _answer(result: Sizing) -> Iterator[tuple[str, str]]:
    goal = f"no pod waits longer than {describe_seconds(result.max_wait_seconds)}"
    goal = goal if result.max_wait_seconds and result.start != result.end else "no pod waits"
    if result.unhelped_count:
        goal += f", but for {counted(result.unhelped_count, 'pod')} that more nodes like {result.like} do not help"
    if result.nodes is None:
        yield "Nodes", f"not found: even {result.runs[-1].nodes:,} of {result.selector} are too few"
    else:
        yield "Nodes", f"{result.nodes:,} of {result.selector}, so that {goal}"
    waits = next((each.waits for each in result.runs if each.nodes == result.nodes), None)
    if waits and result.start != result.end:
        yield "Waits", describe_overall_waits(waits)
    is_more = result.nodes is not None and result.nodes > result.nodes_in_log
    yield "In the input", f"{result.nodes_in_log:,}" + f"; the others are like {result.like}" * is_more
    yield "Floor", f"{result.floor:,}, by adding up what the pods ask for"
