"""A comparison for a person to read."""

from collections.abc import Callable, Iterator, Sequence

from streams.model import Alignment
from topostream.comparing import Comparison, Outcome
from topostream.team_usage import TeamUsage, team_titles
from topostream.text.layout import Section, listed
from topostream.text.summary import notes_section
from topostream.text.usage import WAIT_FIGURES, describe_figure, describe_waits


def comparison_sections(result: Comparison) -> Iterator[Section]:
    columns, timed = result.columns, result.start != result.end
    headers = ("", *(each.name for each in columns))

    def row(label: str, figure: Callable[[Outcome], object]) -> tuple[str, ...]:
        return label, *(f"{value:,}" if isinstance(value := figure(each), int) else str(value) for each in columns)

    at_end = " at the end" if timed else ""
    lines = [row("Nodes added", lambda each: each.nodes_added)] * any(each.nodes_added for each in columns)
    lines += [row("Nodes removed", lambda each: each.nodes_removed)] * any(each.nodes_removed for each in columns)
    lines += [row("GPU use, mean", lambda each: f"{each.gpu_mean_percent:g}%")] * timed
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
    title = f"Waits by pod size: {WAIT_FIGURES}" if timed else "Pods by size"
    yield Section(title, headers, [(size, *(_waits(each, size, timed) for each in columns)) for size in sizes])
    yield from _by_team(columns, headers, timed)
    yield notes_section(result.notes, result.problem_count, result.problems)


def _share(outcome: Outcome, level: str) -> str:
    count = outcome.alignment.get(level, 0)
    return f"{count:,} ({count / sum(outcome.alignment.values()):.1%})" if count else "0"


def _waits(outcome: Outcome, size: str, timed: bool) -> str:
    pods = outcome.sizes.get(size)
    return describe_waits(pods.pods, pods.never_started, pods.waits, timed) if pods else "-"


def _by_team(columns: Sequence[Outcome], headers: Sequence[str], timed: bool) -> Iterator[Section]:
    tables = [{(team.pool, team.name): team for team in each.teams} for each in columns]
    titles = team_titles([team for each in columns for team in each.teams])

    def section(title: str, cell: Callable[[TeamUsage], str]) -> Section:
        lines = ((name, *(cell(each[key]) if key in each else "-" for each in tables)) for key, name in titles.items())
        return listed(title, headers, [line for line in lines if set(line[1:]) != {"-"}])

    has_guarantees = any(team.guarantee_mean for each in columns for team in each.teams)

    def use(team: TeamUsage) -> str:
        used, borrowed = (team.gpu_hours, team.borrowed_gpu_hours) if timed else (team.gpus_end, team.borrowed_end)
        return describe_figure(used) + f" ({describe_figure(borrowed)} borrowed)" * bool(has_guarantees and borrowed)

    yield section("GPU-hours by team" if timed else "GPUs by team", use)
    yield section(
        f"Waits by team: {WAIT_FIGURES}" if timed else "Pods by team",
        lambda team: describe_waits(team.pods, team.never_started, team.waits, timed),
    )
    yield section(
        f"Waits of pods that arrived within their guarantee: {WAIT_FIGURES}"
        if timed
        else "Pods within their guarantee",
        lambda team: describe_waits(team.guaranteed_pods, team.guaranteed_never_started, team.guaranteed_waits, timed),
    )
    yield section("Evictions by team, and the GPU-hours that those pods had run", _losses)


def _losses(team: TeamUsage) -> str:
    lost = {reason: describe_figure(hours) for reason, hours in team.lost_gpu_hours.items()}
    return ", ".join(f"{count:,} {reason} ({lost[reason]})" for reason, count in team.evictions.items()) or "-"
