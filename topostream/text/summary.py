"""A replay's summary for a person to read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from connectors.logs.problems import Problem
from streams.inspection.words import counted, describe_all_devices, describe_seconds, some
from streams.model import Decision
from topostream.summary import Summary
from topostream.text.layout import Section, listed

_UNLIKE_COMPARE = (
    "as in the input, whenever a pod starts; `compare` runs each for its full time, so its GPU use and waits may differ"
)


def summary_sections(summary: Summary, placements: Sequence[Decision]) -> Iterator[Section]:
    """`placements` are the first reserves."""
    placed = [
        (each.pod, each.node or "", describe_all_devices(each.devices, each.claims) or "-", each.alignment or "")
        for each in placements
    ]
    yield Section("Placed", ("pod", "node", "devices", "alignment"), placed, summary.placed)

    by_message = defaultdict(list)
    for waiting in summary.waiting_pods:
        by_message[waiting.message].append(waiting.pod)
    reasons = [(some(pods), message) for message, pods in sorted(by_message.items(), key=lambda item: -len(item[1]))]
    yield listed("Waiting", ("pods", "why"), reasons)

    fences = [(each.node, each.fenced, each.pod) for each in summary.fences]
    yield listed("Fenced, because we cannot tell which devices these pods hold", ("node", "closed", "pod"), fences)

    overlaps = [(each.node, each.pod, some(each.ours)) for each in summary.overlaps]
    title = "Overlaps: pods first seen bound on room that we had given out (both count)"
    yield Section(title, ("node", "pod", "overlaps"), overlaps, summary.overlap_count)

    yield Section("Summary", None, list(_figures(summary)))


def about_unsubmitted(workloads: Sequence[str]) -> str:
    return f"no pods were made for {some(workloads)}; to see where they would run, give the file as --submit FILE"


def bad_input(count: int, problems: Sequence[Problem]) -> Iterator[tuple[str, str]]:
    if count:
        yield "Bad input", f"{counted(count, 'problem')}; the first is {problems[0]}"


def notes_section(notes: Sequence[str], problem_count: int, problems: Sequence[Problem]) -> Section:
    lines = (*notes, *map(": ".join, bad_input(problem_count, problems)))
    return Section("Notes", None, [("-", line) for line in lines])


def _figures(summary: Summary) -> Iterator[tuple[str, str]]:
    gpus, waits, timed = summary.gpus, summary.waits, summary.start != summary.end
    span = f", from {summary.start} to {summary.end}" if timed else ""
    yield "Input", f"{counted(summary.events, 'event')}, {counted(summary.nodes, 'node')}{span}"
    if summary.journal:
        yield "Journal", "replayed as it ran; give --policy to schedule its pods afresh"
    if bare := summary.gpu_nodes_without_device:
        yield "Devices", f"no Device object for {counted(bare, 'GPU node')}, so only totals were checked there"
    others = {"ended while waiting": summary.ended_waiting, "gated": summary.gated}
    others["already bound"] = summary.bound_by_others
    rest = "".join(f", {count:,} {label}" for label, count in others.items() if count)
    yield "Pods", f"{summary.placed:,} placed, {summary.waiting:,} waiting{rest}"
    if summary.workloads_without_pods:
        yield "Manifests", about_unsubmitted(summary.workloads_without_pods)
    if gpus.total:
        over_time = f" at the end; mean {gpus.mean_percent:g}%, peak {gpus.peak_percent:g}%" if timed else ""
        yield "GPU use", f"{gpus.allocated:,.10g} of {gpus.total:,} ({gpus.percent:g}%){over_time}"
    if summary.alignment:
        yield "Alignment", ", ".join(f"{count:,} {level}" for level, count in summary.alignment.items())
    if waits.delayed:
        figures = {"mean": waits.mean_seconds, "median": waits.p50_seconds, "p95": waits.p95_seconds}
        figures["longest"] = waits.max_seconds
        spread = ", ".join(f"{label} {describe_seconds(seconds)}" for label, seconds in figures.items())
        yield "Waits", f"{waits.delayed:,} of the placed pods waited; over all, {spread}"
    elif summary.placed:
        yield "Waits", "no placed pod waited"
    if timed and summary.placed and summary.ended and not summary.journal:
        yield "Pod ends", _UNLIKE_COMPARE
    for label, evictions in (("Evictions", summary.evictions), ("Dry run", summary.dry_run_evictions)):
        if evictions:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in evictions.items())
            yield label, reasons if label == "Evictions" else f"would evict {reasons}; dryRun: false carries them out"
    if broken := summary.counters["well_planned_broken"]:
        yield "Well-planned", f"the label promised more than was free {counted(broken, 'time')}"
    if summary.skipped:
        yield "Skipped", ", ".join(f"{count:,} {kind}" for kind, count in summary.skipped.items())
    yield from bad_input(summary.problem_count, summary.problems)
