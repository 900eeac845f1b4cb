"""The commands that answer questions, about logs or about a running pipeline."""

import json
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, get_args

import typer

from connectors.logs.writer import STANDARD_OUTPUT
from connectors.trouble import Misconfigured
from streams.model import Invalid, Policy
from streams.model.durations import read_duration
from streams.model.policy import Packing
from topostream import api
from topostream.commands.options import (
    KAFKA,
    AsJson,
    At,
    PolicyFile,
    Prefix,
    ReportFile,
    Rows,
    Strict,
    broker_at,
    clear_errors,
    moment,
    present,
    reading,
    was_typed,
)
from topostream.comparing import RECORDED
from topostream.inputs import Inputs
from topostream.text.audit import audit_sections
from topostream.text.comparison import comparison_sections
from topostream.text.explanation import explanation_sections

FOUND_SOMETHING = 1

Logs = Annotated[list[str] | None, typer.Argument(metavar="LOG...", help="As for replay; - is stdin. Or give --kafka.")]
Kafka = Annotated[str | None, KAFKA]
AsRecorded = Annotated[bool, typer.Option("--recorded", help="Follow the log's own bindings, not a replay's.")]
Since = Annotated[
    str | None, typer.Option(metavar="DURATION", help="With --kafka: such as 6h. Default: the whole journal.")
]


def explain(
    pod: Annotated[str, typer.Argument(metavar="NAMESPACE/POD")],
    logs: Logs = None,
    kafka: Kafka = None,
    prefix: Prefix = "topostream",
    at: At = None,
    policy: PolicyFile = None,
    recorded: AsRecorded = False,
    as_json: AsJson = False,
    strict: Strict = False,
) -> None:
    """Say why a pod waits and what would let it start, or why it is where it is.

    For example:  kubectl get nodes,devices,pods -A -o json | topostream explain ml/train -
    """
    with clear_errors():
        time = moment(at)
        if _is_live(logs, kafka) and kafka and not (time or policy or recorded):
            from topostream.pipeline import explain_live

            result = explain_live(broker_at(kafka, prefix), pod)
        else:
            with _paths(logs, kafka, prefix, None) as paths, reading(paths) as callbacks:
                result = api.explain(pod, paths, policy=policy, at=time, recorded=recorded, strict=strict, **callbacks)
    present(result, explanation_sections(result), as_json, rows=0)


def audit(
    logs: Logs = None,
    kafka: Kafka = None,
    prefix: Prefix = "topostream",
    since: Since = None,
    at: At = None,
    report: ReportFile = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Check the recorded bindings, whoever made them. Exits 1 if a device is granted twice, has failed under a pod, or
    is held with no readable allocation.

    For example:  kubectl get nodes,devices,pods -A -o json | topostream audit -
    """
    with clear_errors():
        time = moment(at)
        with _paths(logs, kafka, prefix, since) as paths, reading(paths) as callbacks:
            result = api.audit(paths, at=time, report=report, strict=strict, **callbacks)
    present(result, audit_sections(result), as_json, rows, report == STANDARD_OUTPUT)
    raise typer.Exit(FOUND_SOMETHING if result.faults else 0)


def compare(
    logs: Logs = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A policy, or default, fragmentation, binpack or spread; may be repeated."),
    ] = None,
    afresh: Annotated[
        bool, typer.Option("--afresh", help="Also place the device pods that are first seen bound.")
    ] = False,
    kafka: Kafka = None,
    prefix: Prefix = "topostream",
    since: Since = None,
    report: ReportFile = None,
    as_json: AsJson = False,
    strict: Strict = False,
) -> None:
    """Set policies side by side, and beside what the log's own scheduler did.

    For example:  topostream compare day.jsonl --policy default --policy binpack
    """
    with clear_errors():
        policies = _named(policy or ["default"])
        with _paths(logs, kafka, prefix, since) as paths, reading(paths * (1 + len(policies))) as callbacks:
            result = api.compare(paths, policies, afresh=afresh, report=report, strict=strict, **callbacks)
    present(result, comparison_sections(result), as_json, 0, report == STANDARD_OUTPUT)


def serve(
    logs: Logs = None,
    kafka: Kafka = None,
    prefix: Prefix = "topostream",
    policy: PolicyFile = None,
    recorded: AsRecorded = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1:8464, or a free port.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the page's address as JSON.")] = False,
    strict: Strict = False,
) -> None:
    """Show the cluster in a read-only web page, until interrupted."""
    from topostream import service
    from topostream.web.server import serve_until_cancelled
    from topostream.web.sources import LogSource

    def announce(url: str) -> None:
        typer.echo(json.dumps({"url": url}) if as_json else f"The page is at {url} (Ctrl-C stops it)")

    with clear_errors():
        if _is_live(logs, kafka) and kafka:
            if policy or recorded:
                raise Misconfigured("--policy and --recorded go with a log; `topostream record` saves one from Kafka")
            from topostream.pipeline import serve_live

            service.serve(serve_live(broker_at(kafka, prefix), listen, announce))
            return
        with reading(logs or ()) as callbacks:
            source = LogSource(Inputs(logs or (), policy, (), strict, **callbacks), recorded)
        service.serve(serve_until_cancelled(source, listen, announce))


def _is_live(logs: list[str] | None, kafka: str | None) -> bool:
    if not logs and not kafka:
        raise Misconfigured("give a log or dump (- is standard input), or --kafka for a running pipeline")
    if logs and was_typed(kafka):
        raise Misconfigured("give logs or --kafka, not both")
    return not logs


def _paths(
    logs: list[str] | None, kafka: str | None, prefix: str, since: str | None
) -> AbstractContextManager[list[str]]:
    if not (_is_live(logs, kafka) and kafka):
        if since:
            raise Misconfigured("--since goes with --kafka")
        return nullcontext(logs or [])
    from topostream.pipeline import journal_of, time_ago

    try:
        start = None if since is None else time_ago(read_duration(since))
    except Invalid as error:
        raise Misconfigured(f"--since {error}") from None
    return journal_of(broker_at(kafka, prefix), start)


def _named(given: list[str]) -> dict[str, Policy | str]:
    """Names each column after its file, or after its full path if two files have the same name."""
    built_in = {"default": Policy()} | {packing: Policy(packing=packing) for packing in get_args(Packing)}
    given = list(dict.fromkeys(given))
    names = [Path(each).stem for each in given]
    if len({*names, RECORDED}) <= len(names):
        names = [os.path.join(".", each) if each == RECORDED else each for each in given]
    return {
        name: each if os.path.isfile(each) else built_in.get(each, each)
        for name, each in zip(names, given, strict=True)
    }
