"""Where a command's input comes from: files, a cluster, or a running pipeline."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.trouble import Misconfigured
from streams.model import Invalid
from streams.model.durations import read_duration
from topostream.commands.options import broker_at, was_typed
from topostream.inputs import check_paths

if TYPE_CHECKING:
    from connectors.kafka.broker import Broker

Kubeconfig = Annotated[
    str | None, typer.Option(metavar="FILE", help="Read this cluster as it is now, in place of a file.")
]


@dataclass(frozen=True)
class Input:
    logs: list[str] | None
    kubeconfig: str | None
    kafka: str | None = None
    prefix: str | None = None  # None for a command that does not take --kafka

    def __post_init__(self) -> None:
        given = {"logs": self.logs, "--kubeconfig": self.kubeconfig, "--kafka": was_typed(self.kafka)}
        if len(named := [name for name, value in given.items() if value]) > 1:
            raise Misconfigured(f"give {named[0]} or {named[1]}, not both")
        if not (self.logs or self.kubeconfig or self.kafka):
            pipeline = "" if self.prefix is None else ", or --kafka for a running pipeline"
            raise Misconfigured(f"give a log or dump (- is standard input), or --kubeconfig for a cluster{pipeline}")

    def broker(self) -> "Broker | None":
        """None unless the input is a running pipeline."""
        if self.logs or self.kubeconfig or not self.kafka or self.prefix is None:
            return None
        return broker_at(self.kafka, self.prefix)

    def time_ago(self, since: str | None) -> int | None:
        """The time that `--since` means."""
        if since is None:
            return None
        if self.logs or self.kubeconfig:
            raise Misconfigured("--since goes with --kafka")
        from topostream.pipeline import time_ago

        try:
            return time_ago(read_duration(since))
        except Invalid as error:
            raise Misconfigured(f"--since {error}") from None

    def paths(
        self, *outs: str | None, since: int | None = None, for_new_pods: bool = False
    ) -> AbstractContextManager[list[str]]:
        """Saves a cluster or a journal to a temporary file. `outs` are the files that the command will write."""
        if broker := self.broker():
            from topostream.pipeline import journal_of

            return journal_of(broker, since)
        if self.kubeconfig:
            from topostream.cluster import snapshot_of

            check_paths([self.kubeconfig], *outs)
            return snapshot_of(self.kubeconfig, for_new_pods)
        return nullcontext(self.logs or [])
