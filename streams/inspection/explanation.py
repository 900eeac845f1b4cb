"""The answer to "why?" about one pod. docs/explain.md describes each field."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Lack:
    """Amounts are millicores, bytes or units; of a device type, they count the devices that would do."""

    resource: str
    needed: int
    free: int
    holders: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Miss:
    node: str
    cause: str
    message: str
    lacks: tuple[Lack, ...]


@dataclass(frozen=True, slots=True)
class Remedy:
    """One change that is enough by itself, as things stand."""

    kind: str
    message: str
    nodes: tuple[str, ...] = ()  # where it would then start
    pods: tuple[str, ...] = ()  # that would end, move or be preempted
    change: dict[str, Any] = field(default_factory=dict)  # to the pod


@dataclass(frozen=True, slots=True)
class HeldDevice:
    type: str
    minor: int
    id: str
    share: int  # per cent
    vfs: tuple[str, ...]
    numa: int | None
    pcie: str | None
    healthy: bool


@dataclass(frozen=True, slots=True)
class Alternative:
    node: str
    devices: dict[str, list[dict[str, Any]]] | None
    alignment: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    node: str
    devices: tuple[HeldDevice, ...]
    alignment: str | None
    decision: str | None  # the id of our reserve
    time: str | None  # of that
    decided_by: str | None  # None if the choice was not ours, or its moment is not at hand
    why: str
    fitting_nodes: int
    runner_up: Alternative | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Explanation:
    pod: str
    uid: str
    time: str
    status: str
    message: str
    asks: str
    priority: int
    gang: str | None
    waited_seconds: float | None
    ended: str | None = None  # if it has; the rest is then as of its last moment
    rejections: dict[str, int] = field(default_factory=dict)
    misses: tuple[Miss, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    notes: tuple[str, ...] = ()
    placement: Placement | None = None

    def to_dict(self) -> dict[str, Any]:
        """What `topostream explain --json` prints."""
        return asdict(self)
