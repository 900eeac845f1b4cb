"""What the page needs of the thing that it shows, which is a log or a running pipeline."""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from streams.allocation import Engine
from streams.inspection.cluster_map import ClusterMap
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.explanation import Explanation
from streams.model import Decision, Json
from topostream.auditing import Audit
from topostream.web.findings import Findings

Listed = tuple[str, bytes]  # a decision: the text that a search matches, and its JSON


class NotReady(Exception):
    """Its message says what the page waits for."""


class Source(Protocol):
    """`status` and `catch_up` run on the event loop and the rest in a thread. Only `status` may run beside another."""

    def status(self) -> Json:
        """Like `about`, but of the newest state, and at once."""

    async def catch_up(self) -> None: ...

    def about(self) -> Json: ...

    def at(self, time: int | None) -> tuple[Engine, int]:
        """The whole cluster."""

    def engines(self, time: int | None) -> Sequence[Engine]:
        """One for each partition. Only these know what the scheduler would do."""

    def drawing(self, time: int | None) -> ClusterMap: ...

    def findings(self, time: int | None, with_stranded: bool) -> Findings: ...

    def audit(self, time: int | None) -> Audit:
        """With no findings. It tells what could not be checked."""

    def explain(self, pod: str, time: int | None, estimates: bool) -> Explanation: ...

    def estimates(self, uids: Collection[str], time: int | None) -> dict[str, Estimate]: ...

    def decisions(self, time: int | None) -> Iterable[Listed]:
        """The latest first."""

    def timeline(self) -> list[Json]: ...


def map_of(engine: Engine, is_live: bool, last: ClusterMap | None) -> ClusterMap:
    return last if last and last.engine is engine and last.is_live == is_live else ClusterMap(engine, is_live)


def listed(decision: Decision, line: bytes) -> Listed:
    words = (decision.type, decision.pod, decision.node, decision.reason, decision.gang, decision.for_pod)
    return "\n".join(str(each) for each in words if each).lower(), line
