"""The command that says how many nodes are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from connectors.logs.writer import STANDARD_OUTPUT
from connectors.trouble import Misconfigured
from streams.inspection.words import counted
from streams.model import Invalid
from streams.model.durations import read_duration
from streams.model.selector_text import read_selector
from topostream import api
from topostream.commands.asking import Afresh, Jobs, Logs, Since, named_policies
from topostream.commands.options import AsJson, Rows, Strict, clear_errors, present
from topostream.commands.sources import Input, Kubeconfig
from topostream.commands.stores import Data, Kafka, Pipeline, Prefix
from topostream.sizing import SizeRun
from topostream.text import terminal
from topostream.text.sizing import describe_run, sizing_sections

NOT_FOUND = 1


def size(
    nodes: Annotated[str, typer.Option(metavar="SELECTOR", help="The labels of the nodes, as for kubectl -l.")],
    max_wait: Annotated[str, typer.Option(metavar="DURATION", help="The longest wait, such as 10m or 0.")],
    logs: Logs = None,
    policy: Annotated[
        str, typer.Option(metavar="FILE", help="A policy, or default, fragmentation, binpack or spread.")
    ] = "default",
    afresh: Afresh = False,
    jobs: Jobs = None,
    kubeconfig: Kubeconfig = None,
    kafka: Kafka = None,
    data: Data = None,
    prefix: Prefix = "topostream",
    since: Since = None,
    report: Annotated[str | None, typer.Option(metavar="FILE.html", help="Write a plot of waits by size.")] = None,
    as_json: AsJson = False,
    strict: Strict = False,
    rows: Rows = 20,
) -> None:
    """Find the fewest nodes of a kind with which no pod waits too long. Exits 1 if none is found.

    For example:  topostream size day.jsonl --nodes pool=a100 --max-wait 30m
    """
    with clear_errors():
        try:
            limit = read_duration(max_wait.strip())
        except Invalid as error:
            raise Misconfigured(f"--max-wait {error}") from None
        read_selector(nodes)  # A typo is told before a cluster is read.
        (chosen,), source = named_policies([policy]).values(), Input(logs, kubeconfig, Pipeline(kafka, data, prefix))
        with source.paths(report, since=source.time_ago(since)) as paths, _shown(paths) as callbacks:
            result = api.size(
                paths,
                nodes=nodes,
                max_wait=limit,
                policy=chosen,
                afresh=afresh,
                jobs=jobs,
                report=report,
                strict=strict,
                **callbacks,
            )
    present(result, sizing_sections(result), as_json, rows, report == STANDARD_OUTPUT)
    raise typer.Exit(NOT_FOUND if result.nodes is None else 0)


@contextmanager
def _shown(paths: list[str]) -> Iterator[dict[str, Any]]:
    """A search can take minutes, so each replay gets a line even where there is no terminal for a bar."""
    errors = terminal.console(stderr=True)

    def tell(run: SizeRun) -> None:
        aside = f" (leaving out {counted(run.unhelped_count, 'pod')} that more of them do not help)" * bool(
            run.unhelped_count
        )
        terminal.say(errors, f"{counted(run.nodes, 'node')}: {describe_run(run)}{aside}", "dim")

    with terminal.stages(errors, paths) as (on_bytes, on_stage):
        yield {
            "on_problem": lambda problem: terminal.say(errors, f"warning: {problem}", "yellow"),
            "on_progress": on_bytes,
            "on_replay": lambda nodes, part: on_stage(f"Replaying on {counted(nodes, 'node')}", part),
            "on_run": tell,
        }
