"""A comparison for a person to read."""

from collections.abc import Callable, Iterator

from streams.inspection.words import describe_seconds
from streams.model import Alignment
from topostream.comparing import Comparison, Outcome
from topostream.text.layout import Section
from topostream.text.summary import bad_input


def comparison_sections(result: Comparison) -> Iterator[Section]:
    columns, timed = result.columns, result.start != result.end
    headers = ("", *(each.name for each in columns))

    def row(label: str, figure: Callable[[Outcome], object]) -> tuple[str, ...]:
        return label, *(f"{value:,}" if isinstance(value := figure(each), int) else str(value) for each in columns)

    at_end = " at the end" if timed else ""
    lines = [row("GPU use, mean", lambda each: f"{each.gpu_mean_percent:g}%")] * timed
    lines.append(row(f"GPU use{at_end}", lambda each: f"{each.gpu_end_percent:g}%"))
    lines += [row("Wholly free nodes, mean", lambda each: f"{each.free_nodes_mean:,g}")] * timed
    lines.append(row(f"Wholly free nodes{at_end}", lambda each: each.free_nodes_end))
    lines.append(row(f"Pods waiting{at_end}", lambda each: each.waiting_end))
    lines.append(row("Evictions", lambda each: each.evictions))
    yield Section(f"From {result.start} to {result.end}" if timed else f"At {result.end}", headers, lines)

    levels = [name for level in Alignment if any((name := level.name.lower()) in each.alignment for each in columns)]
    yield Section(
        "Alignment of pods with GPUs and NICs",
        headers,
        [(level, *(_share(each, level) for each in columns)) for level in levels],
    )

    sizes = max((each.sizes for each in columns), key=len, default={})
    title = "Waits by pod size: mean / 95th percentile / longest" if timed else "Pods by size"
    yield Section(title, headers, [(size, *(_waits(each, size, timed) for each in columns)) for size in sizes])
    yield Section(
        "Notes",
        None,
        [
            *(("-", note) for note in result.notes),
            *(("-", ": ".join(each)) for each in bad_input(result.problem_count, result.problems)),
        ],
    )


def _share(outcome: Outcome, level: str) -> str:
    count = outcome.alignment.get(level, 0)
    return f"{count:,} ({count / sum(outcome.alignment.values()):.1%})" if count else "0"


def _waits(outcome: Outcome, size: str, timed: bool) -> str:
    if not (pods := outcome.sizes.get(size)):
        return "-"
    if not timed:
        return f"{pods.pods - pods.never_started:,} of {pods.pods:,} started"
    figures = " / ".join(
        map(describe_seconds, (pods.waits.mean_seconds, pods.waits.p95_seconds, pods.waits.max_seconds))
    )
    return figures + (f", {pods.never_started:,} of {pods.pods:,} never started" if pods.never_started else "")
