"""Usage by team for a person to read."""

from collections.abc import Iterator, Mapping

from streams.inspection.words import describe_seconds
from topostream.accounting import Usage
from topostream.summary import Waits
from topostream.team_usage import ModelUsage, TeamUsage, team_titles
from topostream.text.layout import Section, listed
from topostream.text.summary import notes_section

WAIT_FIGURES = "mean / 95th percentile / longest"


def usage_sections(result: Usage) -> Iterator[Section]:
    titles, timed = team_titles(result.teams), result.start != result.end
    # The largest come first, since a long list is cut.
    by_use = sorted(result.teams, key=lambda team: -(team.gpu_hours_with_children if timed else team.gpus_end))
    teams = {titles[team.pool, team.name]: team for team in by_use}
    has_guarantees = any(team.guarantee_mean for team in by_use)
    yield Section(
        f"From {result.start} to {result.end}" if timed else f"At {result.end}",
        None,
        list(_totals(result, timed, has_guarantees)),
    )
    yield _use(teams, timed, has_guarantees)
    if any(each.model for each in result.models):
        headers = ("GPU-hours", *("guaranteed", "borrowed") * has_guarantees) if timed else ("GPUs",)
        lines = [(name, *_of_model(each, timed)) for name, team in teams.items() for each in team.models]
        yield listed("By GPU model", ("team", "model", *headers), [line[: 2 + len(headers)] for line in lines])
    if timed:
        yield _waits(teams, has_guarantees)
    losses = [
        (name, reason, f"{count:,}", describe_figure(team.lost_gpu_hours[reason]))
        for name, team in teams.items()
        for reason, count in team.evictions.items()
    ]
    yield listed("Work lost to evictions", ("team", "reason", "pods", "GPU-hours"), losses)
    yield notes_section(result.notes, result.problem_count, result.problems)


def describe_figure(number: float) -> str:
    """To one decimal place, or two digits if it is small."""
    return f"{number:.2g}" if 0.0001 <= number < 1 else f"{number:,.1f}".removesuffix(".0")


def describe_waits(pods: int, never_started: int, waits: Waits, timed: bool) -> str:
    if not pods:
        return "-"
    if not timed:
        return f"{pods - never_started:,} of {pods:,} started"
    figures = " / ".join(map(describe_seconds, (waits.mean_seconds, waits.p95_seconds, waits.max_seconds)))
    return figures + _unstarted(pods, never_started)


def describe_overall_waits(waits: Waits) -> str:
    figures = map(describe_seconds, (waits.mean_seconds, waits.p95_seconds, waits.max_seconds))
    return "mean {}, 95th percentile {}, longest {}".format(*figures)


def _unstarted(pods: int, never_started: int) -> str:
    return f", {never_started:,} of {pods:,} never started" if never_started else ""


def _totals(result: Usage, timed: bool, has_guarantees: bool) -> Iterator[tuple[str, str]]:
    if not timed:
        yield "GPUs in use", describe_figure(sum(each.gpus_end for each in result.models))
        return
    used, guaranteed, borrowed = map(
        describe_figure, (result.gpu_hours, result.guaranteed_gpu_hours, result.borrowed_gpu_hours)
    )
    yield "GPU-hours", used + f": {guaranteed} guaranteed, {borrowed} borrowed" * has_guarantees
    if result.pods:
        yield "Waits", describe_overall_waits(result.waits) + _unstarted(result.pods, result.never_started)
    if lost := sum(hours for team in result.teams for hours in team.lost_gpu_hours.values()):
        yield "Lost to evictions", f"{describe_figure(lost)} of those ({lost / result.gpu_hours:.1%})"


def _use(teams: Mapping[str, TeamUsage], timed: bool, has_guarantees: bool) -> Section:
    """Each column is a field of TeamUsage."""
    has_parents = any(team.parent for team in teams.values())
    if timed:
        of_quotas = {"guaranteed": "guaranteed_gpu_hours", "borrowed": "borrowed_gpu_hours"}
        of_quotas["mean guarantee in GPUs"] = "guarantee_mean"
        columns = {"GPU-hours": "gpu_hours"} | ({"with its children": "gpu_hours_with_children"} if has_parents else {})
    else:
        of_quotas = {"guarantee": "guarantee_end", "borrowed": "borrowed_end"}
        columns = {"GPUs": "gpus_end", "pods waiting": "waiting_end"}
    columns |= of_quotas if has_guarantees else {}
    lines = [
        (name, *[team.parent or ""] * has_parents, *(describe_figure(getattr(team, key)) for key in columns.values()))
        for name, team in teams.items()
    ]
    return listed("By team", ("team", *["parent"] * has_parents, *columns), lines)


def _of_model(use: ModelUsage, timed: bool) -> tuple[str, ...]:
    figures = (use.gpu_hours, use.guaranteed_gpu_hours, use.borrowed_gpu_hours) if timed else (use.gpus_end,)
    return use.model or "(no label)", *map(describe_figure, figures)


def _waits(teams: Mapping[str, TeamUsage], has_guarantees: bool) -> Section:
    headers = ("team", "pods", "waits", *("within the guarantee", "their waits") * has_guarantees)
    lines = [
        (
            name,
            f"{team.pods:,}",
            describe_waits(team.pods, team.never_started, team.waits, True),
            f"{team.guaranteed_pods:,}",
            describe_waits(team.guaranteed_pods, team.guaranteed_never_started, team.guaranteed_waits, True),
        )
        for name, team in teams.items()
        if team.pods
    ]
    return listed(f"Waits: {WAIT_FIGURES}", headers, [line[: len(headers)] for line in lines])
