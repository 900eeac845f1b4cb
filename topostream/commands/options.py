"""The options that several commands share, and how their errors are reported."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Annotated, Any

import typer

from connectors.logs.problems import InputError, Problem
from connectors.trouble import Misconfigured
from streams.model import Invalid
from streams.model.instants import read_moment
from topostream.text import terminal
from topostream.text.layout import Section, show

PolicyFile = Annotated[str | None, typer.Option("--policy", metavar="FILE", help="A policy in YAML.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 2 at the first bad line or object.")]
Rows = Annotated[int, typer.Option("--rows", min=0, metavar="N", help="Lines in each list.")]
At = Annotated[
    str | None, typer.Option("--at", metavar="TIME", help="`now`, or an RFC 3339 time. Default: the input's end.")
]
ReportFile = Annotated[
    str | None, typer.Option("--report", metavar="FILE.html", help="Write plots and a map of the cluster.")
]


def moment(at: str | None, option: str = "--at") -> datetime | None:
    if at is None:
        return None
    return datetime.now(UTC).replace(microsecond=0) if at == "now" else read_moment(at, option)


@contextmanager
def reading(logs: Iterable[str]) -> Iterator[dict[str, Callable[..., object]]]:
    """The callbacks that show a log's problems and progress."""
    errors = terminal.console(stderr=True)

    def warn(problem: Problem) -> None:
        terminal.say(errors, f"warning: {problem}", "yellow")

    with terminal.progress(errors, list(logs)) as advance:
        yield {"on_problem": warn, "on_progress": advance}


def present(result: Any, sections: Iterable[Section], as_json: bool, rows: int, to_stderr: bool = False) -> None:
    if as_json:
        typer.echo(json.dumps(result.to_dict()), err=to_stderr)
    else:
        show(terminal.console(stderr=to_stderr), sections, rows)


@contextmanager
def clear_errors(*others: type[Exception]) -> Iterator[None]:
    """`others` are further errors whose message is meant for the user."""
    expected: tuple[type[Exception], ...] = InputError, Misconfigured, Invalid, *others
    try:
        yield
    except expected as error:
        terminal.fail(str(error))
    except BrokenPipeError:
        raise  # The reader closed the pipe, and Typer exits quietly.
    except OSError as error:
        terminal.fail(f"{error.filename}: cannot be written: {error.strerror}" if error.filename else str(error))
