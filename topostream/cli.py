"""The command line."""

import gc
import io
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from topostream.commands import accounting, asking, doctor, live, replaying, sizing

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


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


for command in (
    *(replaying.replay, asking.explain, asking.audit, asking.compare, sizing.size, accounting.usage),
    *(replaying.deschedule, asking.serve, live.run, live.tail, live.record, doctor.doctor),
):
    app.command()(command)


def collect_seldom() -> None:
    """Runs the garbage collector less often. Nearly all our objects live long or are freed by reference count."""
    gc.set_threshold(50_000, 20, 100)
    gc.freeze()  # Imported modules never become garbage, so no collection need scan them.


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    collect_seldom()
    # Exit by an exception, so that an unfinished --out is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="topostream")
