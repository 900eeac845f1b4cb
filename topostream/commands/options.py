"""The options that several commands share, and how their errors are reported."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from connectors.kafka.security import read_security
from connectors.logs.problems import InputError, Problem
from connectors.trouble import Misconfigured
from streams.inspection.explainer import NoSuchPod
from streams.model import Invalid
from streams.model.instants import read_moment
from topostream.text import terminal
from topostream.text.layout import Section, show

if TYPE_CHECKING:
    from connectors.kafka.broker import Broker

KAFKA_VARIABLE = "TOPOSTREAM_KAFKA"
KAFKA = typer.Option("--kafka", metavar="HOST:PORT", envvar=KAFKA_VARIABLE, help="Brokers, with commas between.")

Prefix = Annotated[
    str, typer.Option(metavar="NAME", envvar="TOPOSTREAM_PREFIX", help="Topics are NAME.pods and so on.")
]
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


def broker_at(kafka: str, prefix: str) -> "Broker":
    from connectors.kafka.broker import Broker

    return Broker(kafka, prefix, read_security(os.environ))


def was_typed(kafka: str | None) -> bool:
    """Whether the option was given on the command line, which overrides its environment variable."""
    return kafka not in (None, os.environ.get(KAFKA_VARIABLE))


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
def clear_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, Misconfigured, Invalid, NoSuchPod) as error:
        terminal.fail(str(error))
    except BrokenPipeError:
        raise  # The reader closed the pipe, and Typer exits quietly.
    except OSError as error:
        terminal.fail(f"{error.filename}: cannot be written: {error.strerror}" if error.filename else str(error))
