"""The commands that answer questions, about logs or about a running pipeline."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Annotated, get_args

import typer

from connectors.logs.writer import STANDARD_OUTPUT
from connectors.trouble import Misconfigured
from streams.inspection.explainer import NoSuchPod
from streams.model import Policy
from streams.model.fields import shown
from streams.model.policy import Packing
from topostream import api
from topostream.cluster_changes import ClusterChange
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
from topostream.comparing import RECORDED
from topostream.inputs import Inputs
from topostream.processes import MOST_BY_DEFAULT
from topostream.text.audit import audit_sections
from topostream.text.comparison import comparison_sections
from topostream.text.explanation import explanation_sections

FOUND_SOMETHING = 1

Logs = Annotated[list[str] | None, typer.Argument(metavar="LOG...", help="As for replay; - is stdin.")]
AsRecorded = Annotated[bool, typer.Option("--recorded", help="Follow the log's own bindings, not a replay's.")]
Afresh = Annotated[bool, typer.Option("--afresh", help="Also place the device pods that are first seen bound.")]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help=f"Replays at once. Default: one for each core, up to {MOST_BY_DEFAULT}."),
]
Since = Annotated[
    str | None, typer.Option(metavar="DURATION", help="With --data or --kafka: such as 6h. Default: the whole journal.")
]


def explain(
    pod: Annotated[str, typer.Argument(metavar="NAMESPACE/POD")],
    logs: Logs = None,
    kubeconfig: Kubeconfig = None,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    at: At = None,
    policy: PolicyFile = None,
    recorded: AsRecorded = False,
    as_json: AsJson = False,
    strict: Strict = False,
    submit: Submit = None,
    namespace: SubmitTo = None,
) -> None:
    """Say why a pod waits and what would let it start, or why it is where it is.

    For example:  topostream explain ml/train --kubeconfig ~/.kube/config
    """
    with clear_errors(NoSuchPod):
        time, source = moment(at), Input(logs, kubeconfig, Pipeline(kafka, data, prefix))
        refuse_given("goes with --submit; name the pod as NAMESPACE/POD", namespace=namespace and not submit)
        if submit:
            result = question_from(source, submit, namespace, at, policy, recorded, strict).explain(pod)
        elif not (time or policy or recorded) and (store := source.store()):
            from topostream.pipeline import explain_live

            result = explain_live(store, pod)
        else:
            with source.paths() as paths, reading(paths) as callbacks:
                result = api.explain(pod, paths, policy=policy, at=time, recorded=recorded, strict=strict, **callbacks)
    present(result, explanation_sections(result), as_json, rows=0)


def audit(
    logs: Logs = None,
    kubeconfig: Kubeconfig = None,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    since: Since = None,
    at: At = None,
    policy: PolicyFile = None,
    report: ReportFile = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Check the recorded bindings, whoever made them. Exits 1 if a device is granted twice, has failed under a pod, or
    is held with no readable allocation.

    For example:  topostream audit --kubeconfig ~/.kube/config
    """
    with clear_errors():
        time, source = moment(at), Input(logs, kubeconfig, Pipeline(kafka, data, prefix))
        with source.paths(report, since=source.time_ago(since)) as paths, reading(paths) as callbacks:
            result = api.audit(paths, policy=policy, at=time, report=report, strict=strict, **callbacks)
    present(result, audit_sections(result), as_json, rows, report == STANDARD_OUTPUT)
    raise typer.Exit(FOUND_SOMETHING if result.faults else 0)


def compare(
    logs: Logs = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A policy, or default, fragmentation, binpack or spread; may be repeated."),
    ] = None,
    add_nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=COUNT", help="A column with COUNT more nodes like NODE; may be repeated."),
    ] = None,
    without_nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="SELECTOR", help="A column without the nodes with these labels; may be repeated."),
    ] = None,
    together: Annotated[bool, typer.Option("--together", help="Make all those changes in one column.")] = False,
    afresh: Afresh = False,
    jobs: Jobs = None,
    kubeconfig: Kubeconfig = None,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    since: Since = None,
    report: ReportFile = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Set policies or changed clusters side by side, and beside what the log's own scheduler did.

    For example:  topostream compare day.jsonl --policy default --policy binpack
    """
    with clear_errors():
        policies, source = named_policies(policy or ["default"]), Input(logs, kubeconfig, Pipeline(kafka, data, prefix))
        clusters = _clusters(add_nodes or [], without_nodes or [], together)
        with (
            source.paths(report, since=source.time_ago(since)) as paths,
            reading(paths * (1 + len(policies) * (1 + len(clusters)))) as callbacks,
        ):
            result = api.compare(
                paths, policies, clusters=clusters, afresh=afresh, jobs=jobs, report=report, strict=strict, **callbacks
            )
    present(result, comparison_sections(result), as_json, rows, report == STANDARD_OUTPUT)


def serve(
    logs: Logs = None,
    kubeconfig: Kubeconfig = None,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    at: At = None,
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
    from topostream.web.log_source import LogSource
    from topostream.web.server import serve_until_cancelled

    def announce(url: str) -> None:
        typer.echo(json.dumps({"url": url}) if as_json else f"The page is at {url} (Ctrl-C stops it)")

    with clear_errors():
        source = Input(logs, kubeconfig, Pipeline(kafka, data, prefix))
        if store := source.store():
            if at or policy or recorded:
                raise Misconfigured("--at, --policy and --recorded go with a log; `topostream record` saves one")
            from topostream.pipeline import serve_live

            service.serve(serve_live(store, listen, announce), store)
            return
        with source.paths() as paths, reading(paths) as callbacks:
            shown = LogSource(Inputs(paths, policy, (), strict, **callbacks), recorded, moment(at))
        service.serve(serve_until_cancelled(shown, listen, announce))


def _clusters(added: list[str], without: list[str], together: bool) -> dict[str, ClusterChange]:
    changes = [*map(_more_nodes, added), *(ClusterChange(without=each.strip()) for each in without)]
    if together and not changes:
        raise Misconfigured("--together goes with --add-nodes or --without-nodes")
    if together:
        counts = sum((Counter(each.add) for each in changes), Counter[str]())
        changes = [ClusterChange(add=counts, without=[typed for each in changes for typed in each.selectors])]
    return {each.title: each for each in changes}


def _more_nodes(typed: str) -> ClusterChange:
    if not (found := re.fullmatch(r"(?:nodes?/)?(\S+?)\s*=\s*\+?([0-9]{1,18})", typed.strip())):
        raise Misconfigured(f"--add-nodes takes a node's name and a number, such as gpu-7=4, not {shown(typed)}")
    return ClusterChange(add={found[1]: int(found[2])})


def named_policies(given: list[str]) -> dict[str, Policy | str]:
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
