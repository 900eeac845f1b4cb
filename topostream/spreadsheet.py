"""Usage as CSV, in which the names from the input stay text."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import asdict

from topostream.team_usage import TeamUsage
from topostream.text.terminal import printable

# A spreadsheet runs a cell that starts with one of these. In some locales it also starts a new cell at a semicolon.
_FORMULA = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NUMBER_OR_DATE = re.compile(r"[\d.][\d\s.,:/eE+%-]*|true|false", re.IGNORECASE)


def usage_csv(start: str, end: str, teams: Sequence[TeamUsage]) -> str:
    """One row for each team, so that a column of GPU-hours adds up to the cluster's."""
    rows = [{"start": start, "end": end} | _cells_of(team) for team in teams]
    columns = list(dict.fromkeys(name for row in rows for name in row)) or ["start", "end", "name", "gpu_hours"]
    columns.sort(key=lambda name: name if "[" in name else "")
    written = io.StringIO()
    writer = csv.writer(written, lineterminator="\n")
    lines: list[Sequence[object]] = [columns, *([row.get(name, 0) for name in columns] for row in rows)]
    for cells in lines:
        writer.writerow(_as_text(each) if isinstance(each, str) else each for each in cells)
    return written.getvalue()


def _cells_of(team: TeamUsage) -> dict[str, object]:
    cells = asdict(team)
    for key in ("waits", "guaranteed_waits"):
        cells |= {f"{key}_{figure}": value for figure, value in cells.pop(key).items()}
    for key in ("evictions", "lost_gpu_hours"):
        by_reason = cells.pop(key)
        cells |= {key: round(sum(by_reason.values()), 6)} | {f"{key}[{why}]": each for why, each in by_reason.items()}
    for figures in cells.pop("models"):
        model = figures.pop("model")
        cells |= {f"{figure}[{model}]": value for figure, value in figures.items()}
    return cells


def _as_text(text: str) -> str:
    """An apostrophe makes a spreadsheet take what follows as text."""
    text = printable(text)
    return f"'{text}" if _NUMBER_OR_DATE.fullmatch(text) else _FORMULA.sub("'", text)
