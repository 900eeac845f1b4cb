"""The commands that decide on a log: `replay` and `deschedule`.

What a plain replay does not need is imported where it is used, so that one starts faster.
"""

from typing import Annotated

import typer

from connectors.logs.writer import STANDARD_OUTPUT
from connectors.trouble import Misconfigured
from streams.model import Decision
from topostream import replaying
from topostream.commands.options import (
    AsJson,
    At,
    PolicyFile,
    ReportFile,
    Rows,
    Strict,
    clear_errors,
    moment,
    present,
    reading,
)
from topostream.commands.sources import Input, Kubeconfig
from topostream.commands.stores import Data, Kafka, Pipeline, Prefix
from topostream.commands.submitting import Submit, SubmitTo, question_from, refuse_given
from topostream.text.summary import summary_sections


def replay(
    logs: Annotated[
        list[str] | None,
        typer.Argument(metavar="LOG...", help="Event logs, kubectl dumps or manifests, gzipped or not; - is stdin."),
    ] = None,
    kubeconfig: Kubeconfig = None,
    policy: PolicyFile = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Write the decisions here; - is stdout.")] = None,
    report: ReportFile = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
    submit: Submit = None,
    namespace: SubmitTo = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="With --submit: `now`, or an RFC 3339 time. Default: the end.")
    ] = None,
    recorded: Annotated[
        bool, typer.Option("--recorded", help="With --submit: follow the log's own bindings until then.")
    ] = False,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
) -> None:
    """Place the pending pods of a dump or log, and say why the rest wait. With --submit, say where and when a new
    workload would run.

    For example:  topostream replay --kubeconfig ~/.kube/config --submit job.yaml
    """
    with clear_errors():
        pipeline = Pipeline(kafka, data, prefix)
        if submit:
            from topostream.text.what_if import what_if_sections

            refuse_given("does not go with --submit", out=out, report=report)
            source = Input(logs, kubeconfig, pipeline)
            answer = question_from(source, submit, namespace, at, policy, recorded, strict).answer()
            present(answer, what_if_sections(answer), as_json, rows)
            return
        refuse_given("goes with --submit", namespace=namespace, at=at, recorded=recorded)
        if pipeline.typed:
            raise Misconfigured(f"{pipeline.typed} goes with --submit")
    placements: list[Decision] = []

    def keep(decision: Decision) -> None:
        if decision.type == "reserve" and len(placements) < rows:
            placements.append(decision)

    with clear_errors(), Input(logs, kubeconfig).paths(out, report) as paths, reading(paths) as callbacks:
        summary = replaying.replay(
            paths, policy=policy, out=out, report=report, strict=strict, on_decision=keep, **callbacks
        )
    present(summary, summary_sections(summary, placements), as_json, rows, STANDARD_OUTPUT in (out, report))


def deschedule(
    dumps: Annotated[list[str] | None, typer.Argument(metavar="DUMP...", help="As for replay; - is stdin.")] = None,
    kubeconfig: Kubeconfig = None,
    policy: PolicyFile = None,
    at: At = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Plan the moves that would start waiting pods or mend placements. Nothing is evicted.

    For example:  topostream deschedule --kubeconfig ~/.kube/config
    """
    from topostream import api
    from topostream.text.descheduling import descheduling_sections

    with clear_errors(), Input(dumps, kubeconfig).paths() as paths, reading(paths) as callbacks:
        result = api.deschedule(paths, policy=policy, at=moment(at), strict=strict, on_problem=callbacks["on_problem"])
    present(result, descheduling_sections(result), as_json, rows)
