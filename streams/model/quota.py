"""A team's quota, in whichever project's form it came. docs/teams.md gives the rules."""

from dataclasses import dataclass

from streams.model.cluster_object import ClusterObject
from streams.model.fields import Invalid, mapping, shown
from streams.model.quantity import LARGEST, Quantity, exact_quantity

Quantities = tuple[tuple[str, Quantity], ...]  # by resource, in the quota's own names and units

UNLIMITED = LARGEST
IN_THE_POLICY = "policy"  # the kind of a quota that the policy file gives


@dataclass(frozen=True, slots=True, kw_only=True)
class Quota(ClusterObject):
    """With an `error` it guarantees nothing. It may still have its parent, its namespaces and its limit."""

    parent: str = ""
    guarantee: Quantities = ()
    limit: Quantities = ()
    unlent: Quantities = ()  # the part of the guarantee that stays idle while the team does not use it
    weight: Quantity | None = None
    weights: Quantities = ()  # for a quota that has one for each resource
    home: str = ""  # the namespace that is its own, even if another quota lists it
    namespaces: tuple[str, ...] = ()
    labels: tuple[tuple[str, str], ...] = ()  # one of them may name its pool
    created: str = ""
    is_per_namespace: bool = False  # its name need not be unique in the cluster
    is_built_in: bool = False  # its project makes it in every cluster, and it promises nothing
    reclaimable: bool = True
    min_runtime: int | None = None
    ignored: tuple[str, ...] = ()  # why some of its fields were left out

    @property
    def title(self) -> str:
        if self.kind == IN_THE_POLICY:
            return f"The policy's quota {self.name}"
        noun = self.kind.partition(".")[0]
        return f"{noun} {self.name if noun == 'Queue' else self.full_name}"


def read_quantities(value: object, field: str) -> Quantities:
    found = {name: exact_quantity(amount, f"{field}[{name}]") for name, amount in mapping(value, field).items()}
    if negative := [name for name, amount in found.items() if amount < 0]:
        raise Invalid(f"{field}: {shown(negative[0])} must not be negative")
    return tuple(sorted(found.items()))


def read_quota_weight(value: object, field: str, default: int) -> Quantity:
    if (weight := default if value is None else exact_quantity(value, field)) < 0:
        raise Invalid(f"{field} must not be negative")
    return weight
