"""A round of the descheduler for a person to read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from streams.inspection.words import counted, describe_all_devices, some
from topostream.descheduling import Descheduling, PassedOver, PlannedMove
from topostream.text.layout import Section, listed


def descheduling_sections(result: Descheduling) -> Iterator[Section]:
    moves = [
        (move.pod, move.node or "", _place(move), plan.reason, plan.held_for or (plan.starts or move).pod)
        for plan in result.plans
        for move in plan.moves
    ]
    yield listed("Moves", ("pod", "from", "to", "reason", "for"), moves)
    starts = [(each.pod, _place(each)) for plan in result.plans for each in (plan.starts, *plan.starts_with) if each]
    yield listed("Then these start", ("pod", "on"), starts)
    for title, pods in (("Still waiting", result.still_waiting), ("Staying", result.stays)):
        yield listed(title, ("pods", "why"), _by_reason(pods))
    yield Section("Summary", None, list(_figures(result, len(moves))))


def _place(move: PlannedMove) -> str:
    devices = describe_all_devices(move.devices, move.claims)
    return " ".join(filter(None, (move.to, devices, move.alignment and f"({move.alignment})")))


def _by_reason(pods: Sequence[PassedOver]) -> list[tuple[str, str]]:
    groups = defaultdict(list)
    for each in pods:
        groups[each.why].append(each.pod)
    return [(some(names), why) for why, names in sorted(groups.items(), key=lambda item: -len(item[1]))]


def _figures(result: Descheduling, moves: int) -> Iterator[tuple[str, str]]:
    yield "Round", f"{', '.join(result.strategies)}, as of {result.time}"
    yield "Plan", f"{counted(moves, 'move')}, {len(result.stays):,} other candidates stay; nothing was evicted"
    yield from remarks(result)
    if any(each.why.endswith("(minRuntime)") for each in result.stays):
        yield "Clock", "a dump's time is that of its newest object; for a fresh dump, give --at now"


def remarks(result: Descheduling) -> Iterator[tuple[str, str]]:
    if result.not_matched:
        counts = (f"{counted(count, 'pod')} ({test})" for test, count in result.not_matched.items())
        yield "Not matched", ", ".join(counts)
    if result.missing_controllers:
        yield "Unchecked", f"the replicas of {some(result.missing_controllers)}, which have not been seen"
