"""Lists and tables for a person to read."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from topostream.terminal import printable, say

_NAMES_SHOWN = 3


def section(
    output: Console, title: str, headers: Sequence[str], lines: Sequence[Sequence[str]], count: int, rows: int
) -> None:
    if shown := lines[:rows]:
        say(output, title, "bold")
        table(output, headers, shown)
        if count > len(shown):
            say(output, f"  ... and {count - len(shown):,} more; see --rows and --json", "dim")
        output.print()


def table(output: Console, headers: Sequence[str] | None, lines: Iterable[Sequence[str]]) -> None:
    grid = Table(box=None, show_header=bool(headers), header_style="dim", pad_edge=False)
    for header in headers or ("", ""):
        grid.add_column(header, overflow="fold")
    for line in lines:
        grid.add_row(*map(printable, line))
    for segments in output.render_lines(Padding(grid, (0, 0, 0, 2), expand=False), pad=False):
        output.print("".join(segment.text for segment in segments).rstrip(), soft_wrap=True)


def some(pods: Sequence[str]) -> str:
    more = len(pods) - _NAMES_SHOWN
    return ", ".join(pods[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
