"""A comparison for a person to read."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from streams.inspection.words import describe_seconds
from streams.model import Alignment
from topostream.comparing import Comparison, Outcome, SizeClass
from topostream.summary import NO_WAITS
from topostream.team_usage import TeamUsage, team_titles
from topostream.text.layout import Best, Section, listed
from topostream.text.summary import notes_section
from topostream.text.usage import WAIT_FIGURES, describe_figure, describe_waits

_MARK = "* is the best figure of its row. Where a cell has several waits, it goes by the mean."
_LEAST, _MOST = 1, -1
_BEST_ALIGNMENT = Alignment.PCIE.name.lower()
_NO_PODS = SizeClass(0, 0, NO_WAITS)


def comparison_sections(result: Comparison) -> Iterator[Section]:
    columns, timed = result.columns, result.start != result.end
    headers = ("", *(each.name for each in columns))
    levels = [name for level in Alignment if any((name := level.name.lower()) in each.alignment for each in columns)]
    sizes = max((each.sizes for each in columns), key=len, default={})
    period = f"From {result.start} to {result.end}" if timed else f"At {result.end}"
    sections = [
        Section(period, headers, list(_overall(columns, timed))),
        Section("Alignment of pods with GPUs and NICs", headers, [_aligned(columns, level) for level in levels]),
        Section(
            f"Waits by pod size: {WAIT_FIGURES}" if timed else "Pods by size",
            headers,
            [(size, *_waits([_of_size(each, size) for each in columns], timed)) for size in sizes],
        ),
        *_by_team(columns, headers, timed),
    ]
    yield from sections
    has_marks = any(isinstance(cell, Best) for each in sections for line in each.lines for cell in line)
    yield notes_section([*[_MARK] * has_marks, *result.notes], result.problem_count, result.problems)


def _overall(columns: Sequence[Outcome], timed: bool) -> Iterator[tuple[str, ...]]:
    def row(label: str, key: str, best: int | None, describe: Callable[[Any], str] = "{:,}".format) -> tuple[str, ...]:
        figures = list(map(attrgetter(key), columns))
        cells = list(map(describe, figures))
        return label, *(_marked(cells, [best * each for each in figures]) if best else cells)

    # Taking nodes away raises GPU use, and adding some leaves more free, so neither would say which is better.
    of_nodes = _MOST if len({each.cluster for each in columns}) == 1 else None
    as_percent, at_end = "{:g}%".format, " at the end" if timed else ""
    if any(each.nodes_added for each in columns):
        yield row("Nodes added", "nodes_added", None)
    if any(each.nodes_removed for each in columns):
        yield row("Nodes removed", "nodes_removed", None)
    if timed and any(each.pods for each in columns):
        yield row("Wait, mean", "waits.mean_seconds", _LEAST, describe_seconds)
        yield row("Wait, 95th percentile", "waits.p95_seconds", _LEAST, describe_seconds)
        yield row("Wait, longest", "waits.max_seconds", _LEAST, describe_seconds)
    if timed:
        yield row("GPU use, mean", "gpu_mean_percent", of_nodes, as_percent)
    # At the end of a log, more GPUs in use may only mean that more work is late.
    yield row(f"GPU use{at_end}", "gpu_end_percent", None if timed else of_nodes, as_percent)
    if timed:
        yield row("Wholly free nodes, mean", "free_nodes_mean", of_nodes, "{:,g}".format)
    yield row(f"Wholly free nodes{at_end}", "free_nodes_end", None if timed else of_nodes)
    yield row(f"Pods waiting{at_end}", "waiting_end", _LEAST)
    yield row("Evictions", "evictions", _LEAST)


def _marked(cells: Sequence[str], ranks: Sequence[float | None], figures: Sequence[str] | None = None) -> list[str]:
    """Marks the cells of the lowest rank, and those whose figure reads the same, unless that would be all of them."""
    ranked = [(rank, figure) for rank, figure in zip(ranks, figures or cells, strict=True) if rank is not None]
    if len({figure for _, figure in ranked}) < 2:
        return list(cells)
    best = min(ranked)[1]
    return [Best(f"{cell} *") if each == best else cell for cell, each in zip(cells, figures or cells, strict=True)]


def _aligned(columns: Sequence[Outcome], level: str) -> tuple[str, ...]:
    counts = [each.alignment.get(level, 0) for each in columns]
    parts = [count and count / sum(each.alignment.values()) for count, each in zip(counts, columns, strict=True)]
    shares = [f"{part:.1%}" for part in parts]
    cells = [f"{count:,} ({share})" if count else "0" for count, share in zip(counts, shares, strict=True)]
    # Only at the best level is more plainly better.
    return level, *(_marked(cells, [-part for part in parts], shares) if level == _BEST_ALIGNMENT else cells)


def _of_size(outcome: Outcome, size: str) -> SizeClass:
    return outcome.sizes.get(size, _NO_PODS)


def _waits(groups: Sequence[SizeClass], timed: bool) -> list[str]:
    cells = [describe_waits(each.pods, each.never_started, each.waits, timed) for each in groups]
    ranks = [(each.waits.mean_seconds if timed else each.never_started) if each.pods else None for each in groups]
    figures = ["" if rank is None else describe_seconds(rank) if timed else str(rank) for rank in ranks]
    return _marked(cells, ranks, figures)


def _by_team(columns: Sequence[Outcome], headers: Sequence[str], timed: bool) -> Iterator[Section]:
    tables = [{(team.pool, team.name): team for team in each.teams} for each in columns]
    titles = team_titles([team for each in columns for team in each.teams])

    def section(title: str, cells: Callable[[list[TeamUsage | None]], Sequence[str]]) -> Section:
        lines = ((name, *cells([each.get(key) for each in tables])) for key, name in titles.items())
        return listed(title, headers, [line for line in lines if set(line[1:]) != {"-"}])

    def each_team(cell: Callable[[TeamUsage], str]) -> Callable[[list[TeamUsage | None]], list[str]]:
        return lambda teams: [cell(team) if team else "-" for team in teams]

    def waits(prefix: str) -> Callable[[list[TeamUsage | None]], list[str]]:
        figures = attrgetter(f"{prefix}pods", f"{prefix}never_started", f"{prefix}waits")
        return lambda teams: _waits([SizeClass(*figures(team)) if team else _NO_PODS for team in teams], timed)

    has_guarantees = any(team.guarantee_mean for each in columns for team in each.teams)

    def use(team: TeamUsage) -> str:
        used, borrowed = (team.gpu_hours, team.borrowed_gpu_hours) if timed else (team.gpus_end, team.borrowed_end)
        return describe_figure(used) + f" ({describe_figure(borrowed)} borrowed)" * bool(has_guarantees and borrowed)

    yield section("GPU-hours by team" if timed else "GPUs by team", each_team(use))
    yield section(f"Waits by team: {WAIT_FIGURES}" if timed else "Pods by team", waits(""))
    within = f"Waits of pods that arrived within their guarantee: {WAIT_FIGURES}"
    yield section(within if timed else "Pods within their guarantee", waits("guaranteed_"))
    yield section("Evictions by team, and the GPU-hours that those pods had run", each_team(_losses))


def _losses(team: TeamUsage) -> str:
    lost = {reason: describe_figure(hours) for reason, hours in team.lost_gpu_hours.items()}
    return ", ".join(f"{count:,} {reason} ({lost[reason]})" for reason, count in team.evictions.items()) or "-"
