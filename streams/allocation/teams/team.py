"""One team in the tree of a pool, and its running totals."""

from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from streams.model.quota import Quota
from streams.model.quota_resources import GPUS, MODEL_PREFIX, QuotaAmounts


class Tenure(Enum):
    """On what terms a resident has its part of a team's quota."""

    RUNNING = auto()
    LEAVING = auto()
    PROMISED = auto()  # room is held for a pod that is about to start
    STARVING = auto()  # room is held for a pod that may have hours to wait


class Team:
    """Its totals include those of the teams below it. The root stands for the pool, whose size is its guarantee."""

    def __init__(self, pool: str, name: str, parent: "Team | None", quota: Quota | None = None) -> None:
        self.pool, self.name, self.key, self.parent, self.quota = pool, name, f"{pool}/{name}", parent, quota
        self.path: tuple[Team, ...] = (self, *parent.path) if parent else (self,)
        self.root, self.children = self.path[-1], list[Team]()
        if parent:
            parent.children.append(self)

        self.minimum: dict[str, int] = {}  # the guarantee that its quota asks for
        self.guarantee: dict[str, int] = {}  # what is left of that where there is too little; it has no zeros
        self.limit: dict[str, int] = {}
        self.keeps: dict[str, int] = {}  # the part of `minimum` that it does not lend
        self.weights: dict[str, float] = {}

        self.version = 0  # goes up when a total changes
        self.residents: set[str] = set()  # UIDs
        self.used = Counter[str]()  # by pods that are on a node, or reserved
        self.staying = Counter[str]()  # likewise, without those that are leaving
        self.promised = Counter[str]()
        self.starving = Counter[str]()
        self.idle_below = Counter[str]()  # what the teams below it do not use and do not lend

    @property
    def main_resource(self) -> str:
        """The one by which teams are compared."""
        return GPUS if GPUS in self.root.guarantee or "cpu" not in self.root.guarantee else "cpu"

    @property
    def main_guarantee(self) -> int:
        if amount := self.guarantee.get(resource := self.main_resource):
            return amount
        by_model = (amount for name, amount in self.guarantee.items() if name.startswith(MODEL_PREFIX))
        return sum(by_model) if resource == GPUS else 0

    @property
    def unreadable(self) -> "tuple[Team, Quota] | None":
        """The wrong quota that keeps its new pods waiting: its own, or an ancestor's whose limit is unknown."""
        wrong = ((level, level.quota) for level in self.path if level.quota and level.quota.error)
        return next(((level, quota) for level, quota in wrong if level is self or not quota.limit), None)

    @property
    def borrowed(self) -> int:
        return max(0, self.staying[self.main_resource] - self.main_guarantee)

    @property
    def is_below_guarantee(self) -> bool:
        """In any resource."""
        return any(self.staying[name] + self.promised[name] < amount for name, amount in self.guarantee.items())

    def counted(self, resource: str) -> int:
        """What counts against its limit. A pod that is leaving and the pod that will take its place count once."""
        return self.occupied(resource) + self.starving[resource]

    def occupied(self, resource: str) -> int:
        """Likewise, without the holds against starvation, since other pods still have that room."""
        return max(self.used[resource], self.staying[resource] + self.promised[resource])

    def unlent(self, resource: str) -> int:
        return min(self.keeps.get(resource, 0), self.guarantee.get(resource, 0))

    def idle(self, resource: str) -> int:
        """What it and the teams below it keep from all others."""
        return max(self.unlent(resource) - self.occupied(resource), self.idle_below[resource])

    def levels_apart_from(self, other: "Team") -> "tuple[Team, ...]":
        """This team and its ancestors, up to the first that the other is under too."""
        return tuple(level for level in self.path if level not in other.path)

    def count(self, charge: "Charge", sign: int) -> None:
        totals = {
            Tenure.RUNNING: (self.used, self.staying),
            Tenure.LEAVING: (self.used,),
            Tenure.PROMISED: (self.promised,),
            Tenure.STARVING: (self.starving,),
        }[charge.tenure]
        self.version += 1
        for total in totals:
            for resource, amount in charge.amounts.items():
                total[resource] += sign * amount


class Charge(NamedTuple):
    """What one resident counts against its team."""

    team: Team
    amounts: QuotaAmounts
    tenure: Tenure
