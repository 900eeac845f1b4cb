"""The command line."""

import gc
import io
import json
import signal
import sys
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Annotated

import typer
from rich.console import Console

from connectors.logs.problems import InputError, Problem
from connectors.logs.writer import STANDARD_OUTPUT
from streams.model.decision import Decision
from streams.model.fields import Invalid
from streams.model.instants import read_moment
from topostream import api, live_commands, terminal
from topostream.descheduling_text import show_descheduling
from topostream.summary_text import show_summary

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

PolicyFile = Annotated[str | None, typer.Option("--policy", metavar="FILE", help="A policy in YAML.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 2 at the first bad line or object.")]
Rows = Annotated[int, typer.Option("--rows", min=0, metavar="N", help="Lines in each list.")]


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"topostream {version('topostream')}")
        raise typer.Exit


@app.callback()
def topostream(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """A GPU and RDMA scheduler for Kubernetes."""


@app.command()
def replay(
    logs: Annotated[
        list[str],
        typer.Argument(metavar="LOG...", help="Event logs, kubectl dumps or manifests, gzipped or not; - is stdin."),
    ],
    policy: PolicyFile = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write the decisions here; - is stdout.")] = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Place the pending pods of a dump or log, and say why the rest wait.

    For example:  kubectl get nodes,devices,pods -A -o json | topostream replay -
    """
    errors = terminal.console(stderr=True)
    placements: list[Decision] = []
    try:
        with terminal.progress(errors, logs) as advance:

            def on_decision(decision: Decision) -> None:
                advance(0, 1)
                if decision.type == "reserve" and len(placements) < rows:
                    placements.append(decision)

            summary = api.replay(
                logs,
                policy=policy,
                out=out,
                strict=strict,
                on_decision=on_decision,
                on_problem=partial(_warn, errors),
                on_progress=lambda size: advance(size, 0),
            )
    except InputError as error:
        terminal.fail(str(error))
    except BrokenPipeError:
        raise  # The reader has what it wanted; Typer exits quietly.
    except OSError as error:
        terminal.fail(f"{out}: cannot write the decisions: {error.strerror}")
    if as_json:
        typer.echo(json.dumps(summary.to_dict()), err=out == STANDARD_OUTPUT)
    else:
        show_summary(terminal.console(stderr=out == STANDARD_OUTPUT), summary, placements, rows)


@app.command()
def deschedule(
    dumps: Annotated[list[str], typer.Argument(metavar="DUMP...", help="As for replay; - is stdin.")],
    policy: PolicyFile = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="`now`, or an RFC 3339 time. Default: the dump's own clock.")
    ] = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Plan the moves that would start waiting pods or mend placements. Nothing is evicted.

    For example:  kubectl get nodes,devices,pods,pdb,rs,sts,jobs -A -o json | topostream deschedule - --at now
    """
    try:
        time = None if at is None else _moment(at)
        warn = partial(_warn, terminal.console(stderr=True))
        result = api.deschedule(dumps, policy=policy, at=time, strict=strict, on_problem=warn)
    except (InputError, Invalid) as error:
        terminal.fail(str(error))
    if as_json:
        typer.echo(json.dumps(result.to_dict()))
    else:
        show_descheduling(terminal.console(), result, rows)


def _moment(at: str) -> datetime:
    return datetime.now(UTC).replace(microsecond=0) if at == "now" else read_moment(at, "--at")


def _warn(errors: Console, problem: Problem) -> None:
    terminal.say(errors, f"warning: {problem}", "yellow")


for command in (live_commands.run, live_commands.tail, live_commands.record):
    app.command()(command)


def collect_seldom() -> None:
    """Nearly all that we make lives long or dies by its reference count; frequent collections only pause us."""
    gc.set_threshold(50_000, 20, 100)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    collect_seldom()
    # Unwinding, unlike the default, removes an unfinished --out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="topostream")
