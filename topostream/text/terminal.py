"""Output for a terminal, where names and labels from the input must stay text."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import typer
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TaskProgressColumn, TimeElapsedColumn

BAD_INPUT = 2

# Wide enough that nothing is folded when the output goes to a file or a pipe.
_UNLIMITED_WIDTH = 10_000


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _UNLIMITED_WIDTH
    return made


def printable(text: str) -> str:
    """Control and direction characters become escapes such as \\x1b."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def say(output: Console, text: str, style: str = "") -> None:
    output.print(printable(text), style=style, soft_wrap=True)


def fail(message: str) -> NoReturn:
    say(console(stderr=True), f"error: {message}", "red")
    raise typer.Exit(BAD_INPUT)


@contextmanager
def progress(output: Console, paths: Sequence[str]) -> Iterator[Callable[[int], None]]:
    """Gives a function that adds bytes read. Shows nothing unless on a terminal."""
    if not output.is_terminal:
        yield lambda size: None
        return
    columns = ("Replaying", BarColumn(), DownloadColumn(), TimeElapsedColumn())
    with Progress(*columns, console=output, transient=True, redirect_stdout=False) as display:
        yield partial(display.advance, display.add_task("", total=_size_of(paths)))


@contextmanager
def stages(
    output: Console, paths: Sequence[str]
) -> Iterator[tuple[Callable[[int], None], Callable[[str, float], None]]]:
    """Like `progress`, with a second function that names a later stage and says which part of it is done."""
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    if not output.is_terminal:
        yield lambda size: None, lambda name, part: None
        return
    with Progress(*columns, console=output, transient=True, redirect_stdout=False) as display:
        # The task is never quite complete, since that would stop its clock.
        task = display.add_task("Reading", total=(size := _size_of(paths)) and size + 1)
        yield (
            partial(display.advance, task),
            lambda name, part: display.update(task, description=name, total=1, completed=min(part, 0.999)),
        )


def _size_of(paths: Sequence[str]) -> int | None:
    return sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None
