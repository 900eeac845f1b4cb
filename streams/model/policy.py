"""The policy file."""

import re
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator
from pydantic.alias_generators import to_camel

from streams.model.durations import read_duration
from streams.model.fields import Invalid, shown
from streams.model.koordinator import names
from streams.model.quantity import LARGEST, exact_quantity
from streams.model.quota import IN_THE_POLICY, Quota, read_quantities
from streams.model.selectors import read_label_selector
from streams.model.workloads import read_portion

# Numbers and durations are bounded so that the policy can be written to the journal and read back.
_LONGEST_DAYS = 1_000_000
_LABEL_KEY = re.compile(r"([a-z0-9.-]{1,253}/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_RESOURCE_PATTERN = re.compile(r"[a-z0-9.*-]{1,253}/[A-Za-z0-9_.*-]{1,63}")


def _checked_duration(value: object) -> timedelta:
    if (duration := read_duration(value)).days > _LONGEST_DAYS:
        raise Invalid(f"must be at most {_LONGEST_DAYS}d")
    return duration


def _checked_label(key: str | None) -> str | None:
    if key and not _LABEL_KEY.fullmatch(key):
        raise Invalid(f"must be the key of a node label, such as example.com/pool, not {shown(key)}")
    return key


def _checked_resource(name: str) -> str:
    if not _RESOURCE_PATTERN.fullmatch(name):
        raise Invalid(f"must be the name of an extended resource, such as example.com/npu, not {shown(name)}")
    return name


def _spelled(duration: timedelta) -> str:
    return f"{duration.days}d{duration.seconds}s{duration.microseconds / 1000:g}ms"


def _checked_selector(selector: dict[str, Any]) -> dict[str, Any]:
    read_label_selector(selector, "the selector")
    return selector


def _checked_portion(value: object) -> object:
    if value is not None and read_portion(value, "it")[0] > LARGEST:
        raise Invalid(f"it must be at most {LARGEST}")
    return value


def _checked_quantities(given: dict[str, Any]) -> dict[str, Any]:
    for name, amount in given.items():
        if not 0 <= exact_quantity(amount, name) <= LARGEST:
            raise Invalid(f"{name} must be from 0 to {LARGEST}")
    return given


LabelSelector = Annotated[dict[str, Any], AfterValidator(_checked_selector)]
Count = Annotated[int, Field(ge=0, le=LARGEST)]
Limit = Annotated[int | None, Field(ge=0, le=LARGEST)]
WorkloadLimit = Annotated[int | str | None, BeforeValidator(_checked_portion)]
StrategyName = Literal["device-failed", "defragment", "realign"]
EvictionGate = Literal[
    "BarePods",
    "SystemCritical",
    "PriorityThreshold",
    "LocalStorage",
    "PVC",
    "ExpectedReplicas",
    "MaxMigratingPerNode",
    "MaxMigratingPerNamespace",
    "MaxMigratingGlobally",
    "MaxMigratingPerWorkload",
    "MaxUnavailablePerWorkload",
]
Duration = Annotated[timedelta, BeforeValidator(_checked_duration), PlainSerializer(_spelled, when_used="json")]
Packing = Literal["fragmentation", "binpack", "spread"]
ResourceList = Annotated[dict[str, Any], AfterValidator(_checked_quantities)]
TeamName = Annotated[str, Field(min_length=1, max_length=253)]
PluginType = Literal["accelerator", "nic", "other"]


class _PolicySection(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, alias_generator=to_camel, validate_by_name=True)


class Namespaces(_PolicySection):
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class PriorityThreshold(_PolicySection):
    value: int | None = Field(default=None, ge=-LARGEST, le=LARGEST)


class DeschedulerPolicy(_PolicySection):
    strategies: tuple[StrategyName, ...] = ()
    dry_run: bool = True
    interval: Duration = timedelta(minutes=1)
    move_timeout: Duration = Field(default=timedelta(minutes=5), ge=timedelta(seconds=1))

    namespaces: Namespaces = Namespaces()
    label_selector: LabelSelector = {}
    node_selector: LabelSelector = {}
    pod_selectors: dict[StrategyName, tuple[LabelSelector, ...]] = {}

    min_runtime: Duration = timedelta(minutes=10)
    extended_resources: tuple[str, ...] = ()
    evict_all_bare_pods: bool = False
    evict_failed_bare_pods: bool = False  # Accepted as in Koordinator. It has no effect: a failed pod holds no room.
    evict_system_critical_pods: bool = False
    priority_threshold: PriorityThreshold = PriorityThreshold()
    evict_local_storage_pods: bool = False
    ignore_pvc_pods: bool = False
    skip_check_expected_replicas: bool = False
    skip_eviction_gates: tuple[EvictionGate, ...] = ()

    cooldown: Duration = timedelta(minutes=5)
    max_evictions_per_round: Count = 10
    max_evictions_per_node: Limit = None
    max_evictions_per_namespace: Limit = None
    max_migrating_globally: Limit = None
    max_migrating_per_node: Limit = None
    max_migrating_per_namespace: Limit = None
    max_migrating_per_workload: WorkloadLimit = None
    max_unavailable_per_workload: WorkloadLimit = None


class GangPolicy(_PolicySection):
    gather: bool = True
    evict_half_bound: bool = False
    network_layers: tuple[Annotated[str, Field(min_length=1), AfterValidator(_checked_label)], ...] = Field(
        default=(), max_length=16
    )


class DevicePluginPolicy(_PolicySection):
    resource: Annotated[str, AfterValidator(_checked_resource)]
    type: PluginType = "accelerator"
    units_per_device: int | None = Field(default=None, ge=1, le=1_000_000)
    model_label: Annotated[str | None, AfterValidator(_checked_label)] = None

    @model_validator(mode="after")
    def _leaves_gpus_alone(self) -> Self:
        taken = [name for name in names.VENDOR_GPUS if self.type != "accelerator" and fnmatchcase(name, self.resource)]
        if taken:
            raise Invalid(f"{taken[0]} is always an accelerator, so its type cannot be {self.type}")
        return self


class QuotaPolicy(_PolicySection):
    name: TeamName
    parent: TeamName | None = None
    pool: str | None = None
    namespaces: tuple[str, ...] | None = None  # by default, the one with its name
    min: ResourceList = {}
    max: ResourceList = {}
    weight: float = Field(default=1, ge=0, le=1e9)
    lends: bool = True

    def as_quota(self, pool_label: str | None) -> Quota:
        guarantee = read_quantities(self.min, "min")
        return Quota(
            uid=f"{IN_THE_POLICY}/{self.pool}/{self.name}",
            kind=IN_THE_POLICY,
            namespace="",
            name=self.name,
            source=b"{}",
            parent=self.parent or "",
            guarantee=guarantee,
            limit=read_quantities(self.max, "max"),
            unlent=() if self.lends else guarantee,
            weight=exact_quantity(self.weight, "weight"),
            namespaces=(self.name,) if self.namespaces is None else self.namespaces,
            labels=((pool_label, self.pool),) if pool_label and self.pool else (),
        )


class TeamsPolicy(_PolicySection):
    fair_share: bool = False
    half_life: Duration = timedelta(days=1)
    reclaim: Literal["guarantee", "fairShare", "never"] = "guarantee"
    min_runtime: Duration = timedelta()
    preempt_other_teams: bool = True
    read_quotas: bool = True
    write_status: bool = True
    quotas: tuple[QuotaPolicy, ...] = Field(default=(), max_length=2000)


class Policy(_PolicySection):
    """How to schedule. Every field is optional; in a file their names are in camelCase."""

    scheduler_names: tuple[str, ...] = Field(default=("topostream",), min_length=1)
    pool_label: Annotated[str | None, AfterValidator(_checked_label)] = None
    packing: Packing = "fragmentation"
    hold_after: Duration | None = timedelta(minutes=10)
    hold_budget_percent: int = Field(default=4, ge=1, le=100)
    backfill: bool = True
    predict_run_times: bool = True
    estimate_events: bool = True
    preemption: bool = True
    device_plugins: tuple[DevicePluginPolicy, ...] = Field(default=(), max_length=256)
    gangs: GangPolicy = GangPolicy()
    teams: TeamsPolicy = TeamsPolicy()
    descheduler: DeschedulerPolicy = DeschedulerPolicy()

    @model_validator(mode="after")
    def _has_pools_for_its_quotas(self) -> Self:
        if not self.pool_label and (pooled := [each for each in self.teams.quotas if each.pool]):
            raise Invalid(f"the quota {shown(pooled[0].name)} names a pool, so the policy needs a poolLabel")
        return self


def without_moves(policy: Policy) -> Policy:
    return policy.model_copy(update={"descheduler": policy.descheduler.model_copy(update={"strategies": ()})})
