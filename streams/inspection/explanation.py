"""The answer to "why?" about one pod. docs/json.md describes each field."""

from dataclasses import asdict, dataclass, field
from typing import Any

from streams.inspection.estimates.estimate import Estimate


@dataclass(frozen=True, slots=True)
class Lack:
    """What a node lacks of one resource. Amounts are millicores, bytes or units, or a number of suitable devices."""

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
    """One change that would by itself let the pod start now."""

    kind: str
    message: str
    nodes: tuple[str, ...] = ()  # the nodes on which it could then start
    pods: tuple[str, ...] = ()  # the pods that would have to end, move or be preempted
    change: dict[str, Any] = field(default_factory=dict)  # the change to the pod's own spec
    quotas: tuple[dict[str, Any], ...] = ()  # the changes to quotas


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


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimedDevice:
    claim: str  # NAMESPACE/NAME
    request: str
    driver: str
    pool: str
    name: str
    type: str | None  # None unless it is a GPU, a NIC or an FPGA
    share: int  # per cent of the physical device; admin access takes none
    admin_access: bool
    numa: int | None
    pcie: str | None
    failure: str | None


@dataclass(frozen=True, slots=True)
class Alternative:
    node: str
    devices: dict[str, list[dict[str, Any]]] | None
    alignment: str | None
    claims: dict[str, dict[str, Any]] | None = None  # allocations, by the names in the pod's `resourceClaims`


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    node: str
    devices: tuple[HeldDevice, ...]
    alignment: str | None
    decision: str | None  # the id of our reserve
    time: str | None  # when that reserve was made
    decided_by: str | None  # None if we did not choose, or the earlier state is not available
    why: str
    fitting_nodes: int
    runner_up: Alternative | None
    claimed_devices: tuple[ClaimedDevice, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class QuotaFigures:
    """One resource of one team, in GPUs, cores, bytes or units. None is unlimited."""

    name: str
    quota: str | None  # None for a namespace without one
    resource: str
    used: float
    borrowed: float
    min: float | None
    guarantee: float | None  # less than `min` if that has shrunk
    limit: float | None
    fair_share: float | None  # None but for the resource by which teams are compared
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class TeamStanding:
    name: str
    pool: str
    quotas: tuple[QuotaFigures, ...]  # those of the team, and then of its ancestors
    borrows: bool  # for a waiting pod: it would
    limited_by: str | None  # the team whose quota keeps the pod waiting; "" for the pool as a whole
    place: int | None  # in its pool's queue, from 1
    place_in_team: int | None
    ahead: dict[str, int]  # the pods before it, by team
    message: str


@dataclass(frozen=True, slots=True)
class Member:
    pod: str
    node: str | None


@dataclass(frozen=True, slots=True)
class MemberGroup:
    asks: str  # of each
    status: str
    pods: tuple[Member, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class GangMembers:
    gangs: tuple[str, ...]  # the pod's own, and those that must start with it
    minimum: int
    size: int
    placed: int
    asks: str  # of all together
    groups: tuple[MemberGroup, ...]
    blocker: str | None = None  # the member that the causes and the misses are about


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
    ended: str | None = None  # when it ended; the other fields then describe its last moment
    rejections: dict[str, int] = field(default_factory=dict)
    misses: tuple[Miss, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    notes: tuple[str, ...] = ()
    placement: Placement | None = None
    team: TeamStanding | None = None  # None where there are no teams
    estimate: Estimate | None = None  # None for a pod that is placed or has ended
    stage: str | None = None  # None unless it is placed
    pool: str | None = None  # None unless the policy has pools
    members: GangMembers | None = None  # None outside a gang

    def to_dict(self) -> dict[str, Any]:
        """What `topostream explain --json` prints."""
        return asdict(self)
