"""A replay's summary for a person to read."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from streams.model.decision import Decision
from streams.model.device_text import describe_devices
from topostream.summary import Summary
from topostream.terminal import printable, say

_NAMES_PER_REASON = 3


def show_summary(output: Console, summary: Summary, placements: Sequence[Decision], rows: int) -> None:
    """Lists are cut to `rows` lines; `placements` are the first reserves."""
    placed = [
        (each.pod, each.node or "", describe_devices(each.devices) or "-", each.alignment or "") for each in placements
    ]
    _section(output, "Placed", ("pod", "node", "devices", "alignment"), placed, summary.placed, rows)

    by_message = defaultdict(list)
    for waiting in summary.waiting_pods:
        by_message[waiting.message].append(waiting.pod)
    reasons = [(_some(pods), message) for message, pods in sorted(by_message.items(), key=lambda item: -len(item[1]))]
    _section(output, "Waiting", ("pods", "why"), reasons, len(reasons), rows)

    fences = [(each.node, each.fenced, each.pod) for each in summary.fences]
    title = "Fenced, because what these pods hold cannot be read"
    _section(output, title, ("node", "closed", "pod"), fences, len(fences), rows)

    overlaps = [(each.node, each.pod, _some(each.ours)) for each in summary.overlaps]
    title = "Overlaps: pods first seen bound on room that we had given out (both count)"
    _section(output, title, ("node", "pod", "overlaps"), overlaps, summary.overlap_count, rows)

    say(output, "Summary", "bold")
    _table(output, None, _figures(summary))


def _section(
    output: Console, title: str, headers: Sequence[str], lines: Sequence[Sequence[str]], count: int, rows: int
) -> None:
    if shown := lines[:rows]:
        say(output, title, "bold")
        _table(output, headers, shown)
        if count > len(shown):
            say(output, f"  ... and {count - len(shown):,} more; see --rows, --out and --json", "dim")
        output.print()


def _table(output: Console, headers: Sequence[str] | None, lines: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, show_header=bool(headers), header_style="dim", pad_edge=False)
    for header in headers or ("", ""):
        table.add_column(header, overflow="fold")
    for line in lines:
        table.add_row(*map(printable, line))
    for segments in output.render_lines(Padding(table, (0, 0, 0, 2), expand=False), pad=False):
        output.print("".join(segment.text for segment in segments).rstrip(), soft_wrap=True)


def _some(pods: Sequence[str]) -> str:
    more = len(pods) - _NAMES_PER_REASON
    return ", ".join(pods[:_NAMES_PER_REASON]) + (f" and {more:,} more" if more > 0 else "")


def _figures(summary: Summary) -> Iterator[tuple[str, str]]:
    gpus, waits, timed = summary.gpus, summary.waits, summary.start != summary.end
    span = f", from {summary.start} to {summary.end}" if timed else ""
    yield "Input", f"{_count(summary.events, 'event')}, {_count(summary.nodes, 'node')}{span}"
    if summary.journal:
        yield "Journal", "replayed as it ran; give --policy to schedule its pods afresh"
    if bare := summary.gpu_nodes_without_device:
        yield "Devices", f"no Device object for {_count(bare, 'GPU node')}, so only totals were checked there"
    others = {"ended while waiting": summary.ended_waiting, "gated": summary.gated}
    others["already bound"] = summary.bound_by_others
    rest = "".join(f", {count:,} {label}" for label, count in others.items() if count)
    yield "Pods", f"{summary.placed:,} placed, {summary.waiting:,} waiting{rest}"
    if gpus.total:
        over_time = f" at the end; mean {gpus.mean_percent:g}%, peak {gpus.peak_percent:g}%" if timed else ""
        yield "GPU use", f"{gpus.allocated:,.10g} of {gpus.total:,} ({gpus.percent:g}%){over_time}"
    if summary.alignment:
        yield "Alignment", ", ".join(f"{count:,} {level}" for level, count in summary.alignment.items())
    if waits.delayed:
        figures = {"median": waits.p50_seconds, "p95": waits.p95_seconds, "longest": waits.max_seconds}
        spread = ", ".join(f"{label} {_duration(seconds)}" for label, seconds in figures.items())
        yield "Waits", f"{waits.delayed:,} of the placed pods waited; over all, {spread}"
    elif summary.placed:
        yield "Waits", "no placed pod waited"
    if broken := summary.counters["well_planned_broken"]:
        yield "Well-planned", f"the label promised more than was free {_count(broken, 'time')}"
    if summary.skipped:
        yield "Skipped", ", ".join(f"{count:,} {kind}" for kind, count in summary.skipped.items())
    if summary.problem_count:
        yield "Bad input", f"{_count(summary.problem_count, 'problem')}; the first is {summary.problems[0]}"
    if summary.policy_without_effect:
        yield "Policy", f"not acted on by this release: {', '.join(summary.policy_without_effect)}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
