"""Lists and tables for a person to read."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from topostream.text.terminal import printable, say


class Section(NamedTuple):
    title: str
    headers: Sequence[str] | None
    lines: Sequence[Sequence[str]]
    total: int | None = None  # the length of the full list, of which `lines` may hold only the start


class Best(str):
    """A cell that has the best figure of its row. A report stresses it."""


def show(output: Console, sections: Iterable[Section], rows: int) -> None:
    is_first = True
    for title, headers, lines, total in sections:
        if not (shown := lines if total is None else lines[:rows]):
            continue
        if not is_first:
            output.print()
        is_first = False
        say(output, title, "bold")
        _table(output, headers, shown)
        if total is not None and total > len(shown):
            say(output, f"  ... and {total - len(shown):,} more; see --rows and --json", "dim")


def listed(title: str, headers: Sequence[str], lines: Sequence[Sequence[str]]) -> Section:
    return Section(title, headers, lines, len(lines))


def _table(output: Console, headers: Sequence[str] | None, lines: Sequence[Sequence[str]]) -> None:
    grid = Table(box=None, show_header=bool(headers), header_style="dim", pad_edge=False)
    for header in headers or [""] * len(lines[0]):
        grid.add_column(printable(header), overflow="fold")
    for line in lines:
        grid.add_row(*map(printable, line))
    for segments in output.render_lines(Padding(grid, (0, 0, 0, 2), expand=False), pad=False):
        output.print("".join(segment.text for segment in segments).rstrip(), soft_wrap=True)
