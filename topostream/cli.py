"""The command line."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

# Each command, in the order of the help, with its module in topostream/commands.
_COMMANDS = {
    "replay": "replaying",
    "explain": "asking",
    "audit": "asking",
    "compare": "asking",
    "size": "sizing",
    "usage": "accounting",
    "deschedule": "replaying",
    "serve": "asking",
    "run": "live",
    "tail": "live",
    "record": "live",
    "doctor": "doctor",
}


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"topostream {version('topostream')}")
        raise typer.Exit


def topostream(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """A GPU and RDMA scheduler for Kubernetes."""


def application(commands: Iterable[str] = _COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(topostream)
    for name in commands:
        app.command()(getattr(import_module(f"topostream.commands.{_COMMANDS[name]}"), name))
    return app


def collect_seldom() -> None:
    """Runs the garbage collector less often. Nearly all our objects live long or are freed by reference count."""
    # The usual pause grows with the first two numbers. The third sets how often all objects are scanned, which is
    # what frees a copy of the engine.
    gc.set_threshold(25_000, 5, 30)
    gc.freeze()  # Imported modules never become garbage, so no collection need scan them.


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # NumPy would start threads for linear algebra, which we do not use, and they spin for a while.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()  # Importing makes next to no garbage.
    asked = [name for name in sys.argv[1:2] if name in _COMMANDS]
    app = application(asked or _COMMANDS)
    gc.enable()
    collect_seldom()
    if asked == ["replay"]:  # It makes even less garbage, and a long pause delays nobody.
        gc.set_threshold(500_000)
    # Exit by an exception, so that an unfinished --out is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="topostream")
    finally:
        gc.freeze()  # Or Python would free a whole cluster's objects, one by one, just before it exits.
