"""Where a command's input comes from: files, a cluster, or a running pipeline."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.trouble import Misconfigured
from streams.model import Invalid
from streams.model.durations import read_duration
from topostream.commands.stores import Pipeline
from topostream.inputs import check_paths

if TYPE_CHECKING:
    from connectors.topics.store import TopicStore

Kubeconfig = Annotated[
    str | None, typer.Option(metavar="FILE", help="Read this cluster as it is now, in place of a file.")
]


@dataclass(frozen=True)
class Input:
    logs: list[str] | None
    kubeconfig: str | None
    pipeline: Pipeline | None = None  # None for a command that cannot read one

    def __post_init__(self) -> None:
        flags = "logs" if self.logs else None, self.kubeconfig and "--kubeconfig", self.pipeline and self.pipeline.typed
        if len(named := [each for each in flags if each]) > 1:
            raise Misconfigured(f"give {named[0]} or {named[1]}, not both")
        if not (self.logs or self.kubeconfig or (self.pipeline and self.pipeline.is_known)):
            running = ", or --data or --kafka for a running pipeline" if self.pipeline else ""
            raise Misconfigured(f"give a log or dump (- is standard input), or --kubeconfig for a cluster{running}")

    def store(self) -> "TopicStore | None":
        """None unless the input is a running pipeline."""
        return None if self.logs or self.kubeconfig or not self.pipeline else self.pipeline.store()

    def time_ago(self, since: str | None) -> int | None:
        """The time that `--since` means."""
        if since is None:
            return None
        if not (store := self.store()):
            raise Misconfigured("--since goes with --data or --kafka")
        from topostream.pipeline import time_ago

        try:
            return time_ago(store, read_duration(since))
        except Invalid as error:
            raise Misconfigured(f"--since {error}") from None

    def paths(
        self, *outs: str | None, since: int | None = None, for_new_pods: bool = False
    ) -> AbstractContextManager[list[str]]:
        """Saves a cluster or a journal to a temporary file. `outs` are the files that the command will write."""
        if store := self.store():
            from topostream.pipeline import journal_of

            return journal_of(store, since)
        if self.kubeconfig:
            from topostream.cluster import snapshot_of

            check_paths([self.kubeconfig], *outs)
            return snapshot_of(self.kubeconfig, for_new_pods)
        return nullcontext(self.logs or [])
