"""The command that says who used the GPUs."""

from typing import Annotated

import typer

from connectors.logs.writer import STANDARD_OUTPUT
from connectors.trouble import Misconfigured
from streams.model.instants import moment_of, time_of
from topostream import api
from topostream.commands.asking import Logs, Since
from topostream.commands.options import AsJson, PolicyFile, Rows, Strict, clear_errors, moment, present, reading
from topostream.commands.sources import Input, Kubeconfig
from topostream.commands.stores import Data, Kafka, Pipeline, Prefix
from topostream.text.usage import usage_sections


def usage(
    logs: Logs = None,
    kubeconfig: Kubeconfig = None,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    since: Since = None,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="An RFC 3339 time. Default: the input's start.")
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="TIME", help="`now`, or an RFC 3339 time. Default: the input's end.")
    ] = None,
    policy: PolicyFile = None,
    replay: Annotated[
        bool, typer.Option("--replay", help="Schedule the pods under the policy, whatever the log's own bindings.")
    ] = False,
    report: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Write the tables, and a plot by team.")
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print a row of CSV for each team.")] = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Add up GPU-hours, waits and work lost to evictions, by team.

    For example:  topostream usage day.jsonl --csv
    """
    with clear_errors():
        if as_json and as_csv:
            raise Misconfigured("give --json or --csv, not both")
        if since and start:
            raise Misconfigured("give --since or --from, not both")
        source = Input(logs, kubeconfig, Pipeline(kafka, data, prefix))
        first, last = moment(start, "--from"), moment(end, "--to")
        if (ago := source.time_ago(since)) is not None:
            first = moment_of(ago)
        with source.paths(report, since=time_of(first) if first else None) as paths, reading(paths) as callbacks:
            result = api.usage(
                paths, policy=policy, start=first, end=last, replay=replay, report=report, strict=strict, **callbacks
            )
    if not as_csv:
        present(result, usage_sections(result), as_json, rows, report == STANDARD_OUTPUT)
        return
    typer.echo(result.to_csv(), nl=False, err=report == STANDARD_OUTPUT)
    for note in result.notes:
        typer.echo(f"note: {note}", err=True)
