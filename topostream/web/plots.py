"""The geometry of the report's plots."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import floor, log10
from typing import NamedTuple

from streams.inspection.trend import FREE_NODES, GPU_TOTAL, GPU_USED, WAITING, Trend, percent
from streams.model.instants import SECOND, format_time
from streams.model.quota_resources import ONE_GPU
from streams.replay.metering.account import GUARANTEE, IN_USE

WIDTH, HEIGHT = 520, 150
MOST_TEAMS = 24

_MINUTE, _HOUR, _DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND
_TIME_STEPS = (*(each * SECOND for each in (1, 5, 15)), *(each * _MINUTE for each in (1, 5, 15, 30)))
_TIME_STEPS += (*(each * _HOUR for each in (1, 2, 3, 6, 12)), *(each * _DAY for each in (1, 2, 7, 30, 365)))
_MOST_TICKS = 7

_Figure = Callable[[Sequence[float]], float]
_FIGURES: dict[str, _Figure] = {
    "GPUs in use, %": lambda figures: percent(figures[GPU_USED], figures[GPU_TOTAL]),
    "Pods waiting": lambda figures: figures[WAITING],
    "Wholly free GPU nodes": lambda figures: figures[FREE_NODES],
}
_OF_AN_AUDIT: dict[str, _Figure] = {
    "Faults": lambda figures: figures[-2],
    "Misaligned pods": lambda figures: figures[-1],
}


class Line(NamedTuple):
    name: str
    path: str


class Plot(NamedTuple):
    title: str
    lines: list[Line]
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    x_axis: str = "over time in UTC"
    dots: Sequence[tuple[int, float, float]] = ()  # each with the index of its line
    dates: Sequence[tuple[float, str]] = ()  # below the first time of each day


def plots_of(trends: Mapping[str, Trend]) -> Iterator[Plot]:
    """None if no time passes."""
    spans = [trend.span for trend in trends.values() if trend.span]
    if not spans or (start := min(each[0] for each in spans)) == (end := max(each[1] for each in spans)):
        return
    series = {name: trend.series() for name, trend in trends.items()}
    is_audit = all(len(trend.latest) > FREE_NODES + 1 for trend in trends.values())
    for title, figure in (_FIGURES | (_OF_AN_AUDIT if is_audit else {})).items():
        points = {name: [(time, figure(values)) for time, values in each] for name, each in series.items()}
        yield _plot(title, points, start, end, step=25 if title.endswith("%") else None)


def team_plots(trends: Mapping[str, Trend]) -> Iterator[Plot]:
    """One for each of the teams that used most. None if no time passes."""
    by_use = sorted(trends, key=lambda name: -trends[name].mean(IN_USE))
    for name in by_use[:MOST_TEAMS]:
        trend = trends[name]
        start, end = trend.span or (0, 0)
        figures = {"in use": IN_USE} | ({"guarantee": GUARANTEE} if trend.mean(GUARANTEE) else {})
        series = trend.series()
        points = {label: [(time, each[at] / ONE_GPU) for time, each in series] for label, at in figures.items()}
        if start < end:
            yield _plot(f"GPUs of {name}", points, start, end)


def plot_by_size(
    title: str, points: Mapping[str, Sequence[tuple[int, float]]], level: tuple[str, float] | None
) -> Plot:
    """Figures against a number of nodes, with a dot for each that was measured. `level` is a named flat line."""
    sizes = [size for each in points.values() for size, _ in each]
    least, most = min(sizes), max(*sizes, min(sizes) + 1)
    flat = {level[0]: [(least, level[1]), (most, level[1])]} if level else {}
    peak = max(value for each in (*points.values(), *flat.values()) for _, value in each)
    step = 25 if title.endswith("%") else _round_step(peak)

    def place(size: int, value: float) -> tuple[float, float]:
        return round(WIDTH * (size - least) / (most - least), 1), round(HEIGHT * (1 - value / (4 * step)), 1)

    paths = {name: "L".join("{} {}".format(*place(*one)) for one in each) for name, each in {**points, **flat}.items()}
    gap = _round_step((most - least) * 4 / _MOST_TICKS)
    return Plot(
        title,
        [Line(name, f"M{path}") for name, path in paths.items()],
        [(place(size, 0)[0], f"{size:,}") for size in range(least + -least % gap, most + 1, gap)],
        _value_ticks(step),
        "by the number of nodes",
        [(index, *place(*one)) for index, each in enumerate(points.values()) for one in each],
    )


def _value_ticks(step: int) -> list[tuple[float, str]]:
    return [(HEIGHT * (1 - n / 4), f"{n * step:,}") for n in range(5)]


def _plot(
    title: str, points: Mapping[str, list[tuple[int, float]]], start: int, end: int, step: int | None = None
) -> Plot:
    step = step or _round_step(max(value for each in points.values() for _, value in each))
    lines = [Line(name, _path(each, start, end, 4 * step)) for name, each in points.items()]
    ticks, dates = _time_ticks(start, end)
    return Plot(title, lines, ticks, _value_ticks(step), dates=dates)


def _round_step(peak: float) -> int:
    """A round step for the axis, such that four steps cover the peak."""
    power: int = 10 ** floor(log10(max(1, peak / 4)))
    return next(power * each for each in (1, 2, 3, 5, 10) if 4 * power * each >= peak)


def _path(points: list[tuple[int, float]], start: int, end: int, top: int) -> str:
    """Draws steps, since each value lasts until the next."""
    places = [(WIDTH * (time - start) / (end - start), HEIGHT * (1 - value / top)) for time, value in points]
    return f"M{places[0][0]:.1f} {places[0][1]:.1f}" + "".join(f"H{x:.1f}V{y:.1f}" for x, y in places[1:])


def _time_ticks(start: int, end: int) -> tuple[list[tuple[float, str]], list[tuple[float, str]]]:
    """The labels of the axis, and the dates to go below them."""
    step = next((each for each in _TIME_STEPS if end - start < each * _MOST_TICKS), (end - start) // _MOST_TICKS)
    times = range(start + -start % step, end + 1, step)
    ticks = [(WIDTH * (time - start) / (end - start), format_time(time)) for time in times]
    if step >= _DAY:
        return [(x, text[:10]) for x, text in ticks], []
    first_of_day = {text[:10]: x for x, text in reversed(ticks)}
    clock = slice(11, 16 if step >= _MINUTE else 19)
    return [(x, text[clock]) for x, text in ticks], sorted((x, date) for date, x in first_of_day.items())
