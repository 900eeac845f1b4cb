"""A what-if for a person to read."""

from collections import defaultdict
from collections.abc import Iterator

from streams.inspection.words import describe_all_devices, some
from streams.model.instants import read_time
from streams.replay.submission.answer import SubmittedPod, WhatIf
from streams.replay.submission.answering import how_soon
from topostream.text.layout import Section, listed
from topostream.text.summary import notes_section


def what_if_sections(result: WhatIf) -> Iterator[Section]:
    now, verdicts = read_time(result.time, "time"), [(each.workload, each.message) for each in result.workloads]
    yield Section(f"If submitted at {result.time}" if now else "If submitted", None, verdicts, len(verdicts))

    placed = [_placed(each, now) for each in result.pods if each.status == "placed"]
    yield listed("Placed", ("pod", "when", "node", "devices", "alignment"), placed)
    evictions = [(each.pod, each.node, each.reason, each.for_pod) for each in result.evictions]
    yield listed("Evicted to make room", ("pod", "node", "reason", "for"), evictions)

    reasons: dict[str, list[str]] = defaultdict(list)
    starts: dict[str, list[SubmittedPod]] = defaultdict(list)
    for each in (pod for pod in result.pods if pod.status != "placed"):
        reasons[each.message].append(each.pod)
        if each.estimate:
            starts[each.estimate.message].append(each)
    yield listed("Waiting", ("pods", "why"), [(some(pods), message) for message, pods in reasons.items()])
    expected = [(some([each.pod for each in pods]), _places(pods), message) for message, pods in starts.items()]
    yield listed("Expected start", ("pods", "in the queue", "when"), expected)

    for found in result.explanations:
        title = f"What would let {found.pod} start" + (" (any one)" if len(found.remedies) > 1 else "")
        yield Section(title, None, [("-", remedy.message) for remedy in found.remedies])
    skipped = ", ".join(f"{count:,} {kind}" for kind, count in result.skipped.items())
    notes = (*result.notes, f"Skipped in the manifests: {skipped}.") if skipped else result.notes
    yield notes_section(notes, result.problem_count, result.problems)


def _placed(each: SubmittedPod, now: int) -> tuple[str, ...]:
    devices = describe_all_devices(each.devices, each.claims) or "-"
    return each.pod, how_soon(str(each.start), now), str(each.node), devices, each.alignment or ""


def _places(pods: list[SubmittedPod]) -> str:
    estimates = [each.estimate for each in pods if each.estimate]
    first, last = min(places := [each.place or 0 for each in estimates]), max(places)
    return f"{first:,}{f' to {last:,}' * (last > first)} of {max(each.queue_length or 0 for each in estimates):,}"
