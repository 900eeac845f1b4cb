"""What a pod asks of each device type, from its resource names and Koordinator's annotations."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from streams.model.device import DEVICE_TYPES, GPU
from streams.model.device_request import DeviceAsk, DeviceRequest, PartitionSpec
from streams.model.fields import Invalid, embedded, known_keys, mapping, one_of, sequence
from streams.model.koordinator import names
from streams.model.quantity import amount
from streams.model.resources import Totals
from streams.model.selectors import Selector, read_label_selector

REQUEST_ANNOTATIONS = (names.ALLOCATE_HINT, names.JOINT_ALLOCATE, names.PARTITION_SPEC)
_HINT_KEYS = ("selector", "vfSelector", "allocateStrategy", "exclusivePolicy", "requiredTopologyScope")


def read_device_request(totals: Totals, annotations: Mapping[str, str]) -> DeviceRequest | None:
    """None if the pod asks for no device. Raises Invalid for a request that no node can meet."""
    if not (asked := tuple(pair for pair in totals if pair[0] in names.TYPE_OF_RESOURCE)):
        return None
    return _request(asked, tuple((key, annotations[key]) for key in REQUEST_ANNOTATIONS if key in annotations))


@lru_cache(maxsize=1024)
def _request(asked: Totals, given: tuple[tuple[str, str], ...]) -> DeviceRequest:
    annotations = dict(given)
    by_type: dict[str, dict[str, int]] = {}
    for name, value in asked:
        by_type.setdefault(names.TYPE_OF_RESOURCE[name], {})[name] = value
    hints = _hints(annotations)
    asks = tuple(_ask(type_, by_type[type_], hints.get(type_)) for type_ in DEVICE_TYPES if type_ in by_type)
    joint, same_pcie = _joint(annotations, asks)
    hinted = any(hints[type_].given for type_ in by_type if type_ in hints)
    return DeviceRequest(asks, joint, same_pcie, _partition_spec(annotations), hinted)


class _AllocateHint(NamedTuple):
    given: bool = False
    selector: Selector = ()
    vf_selector: Selector | None = None
    strategy: str = ""
    exclusive: bool = False
    scope: str = ""


def _hints(annotations: Mapping[str, str]) -> dict[str, _AllocateHint]:
    hints = {}
    for type_, value in embedded(annotations.get(names.ALLOCATE_HINT, "{}"), names.ALLOCATE_HINT).items():
        field = f"{names.ALLOCATE_HINT}: {type_}"
        if value is None:
            raise Invalid(f"{field} must be a mapping, not null")
        hint = known_keys(mapping(value, field), field, *_HINT_KEYS)
        vfs = hint.get("vfSelector")
        strategies, policies = ("ApplyForAll", "RequestsAsCount"), ("DeviceLevel", "PCIeLevel")
        scopes = ("Device", "PCIe", "NUMANode", "Node")
        hints[one_of(type_, f"a key of {names.ALLOCATE_HINT}", DEVICE_TYPES)] = _AllocateHint(
            bool(hint),
            read_label_selector(hint.get("selector"), f"{field}.selector"),
            None if vfs is None else read_label_selector(vfs, f"{field}.vfSelector"),
            one_of(hint.get("allocateStrategy"), f"{field}.allocateStrategy", strategies),
            one_of(hint.get("exclusivePolicy"), f"{field}.exclusivePolicy", policies) == "DeviceLevel",
            one_of(hint.get("requiredTopologyScope"), f"{field}.requiredTopologyScope", scopes),
        )
    return hints


def _ask(type_: str, asked: dict[str, int], given: _AllocateHint | None) -> DeviceAsk:
    hint = given or _AllocateHint()
    if type_ == GPU:
        ask = _gpu_ask(asked)._replace(scope=hint.scope)
    else:
        ask = _secondary_ask(type_, asked[names.SHARE_RESOURCE[type_]], hint)
    return ask._replace(selector=hint.selector, vf_selector=hint.vf_selector)


def _devices_in(name: str, percentage: int) -> int:
    if percentage > 100 and percentage % 100:
        raise Invalid(f"{name} must be at most 100 or a multiple of 100, not {percentage}")
    return max(1, percentage // 100)


def _gpu_ask(asked: dict[str, int]) -> DeviceAsk:
    for name in (*names.VENDOR_GPUS, names.GPU_PERCENT):
        if name not in asked:
            continue
        if others := sorted(asked.keys() - {name}):
            raise Invalid(f"{name} cannot be combined with {others[0]}")
        percentage = asked[name] if name == names.GPU_PERCENT else 100 * asked[name]
        number = _devices_in(name, percentage)
        return DeviceAsk(GPU, number, percentage // number, core=percentage // number)

    ratio, memory, core = (asked.get(names.GPU_RATIO, 0), asked.get(names.GPU_MEMORY, 0), asked.get(names.GPU_CORE))
    if bool(ratio) == bool(memory):
        raise Invalid(f"a GPU request needs exactly one of {names.GPU_RATIO} and {names.GPU_MEMORY}")
    number = asked.get(names.GPU_SHARED) or _devices_in(names.GPU_RATIO, ratio)
    for name, percentage in ((names.GPU_RATIO, ratio), (names.GPU_CORE, core or 0)):
        if names.GPU_SHARED not in asked:
            _devices_in(name, percentage)
        elif percentage % number:
            raise Invalid(f"{name} ({percentage}) must be divisible by {names.GPU_SHARED} ({number})")
        if percentage // number > 100:
            raise Invalid(f"{name} comes to {percentage // number} of each GPU, and a GPU has 100")
    if 0 < memory < number:
        raise Invalid(f"{names.GPU_MEMORY} comes to less than a byte of each GPU")
    return DeviceAsk(GPU, number, ratio // number, core and core // number, memory // number)


def _secondary_ask(type_: str, value: int, hint: _AllocateHint) -> DeviceAsk:
    number = _devices_in(names.SHARE_RESOURCE[type_], value)
    if value > 100 or not hint.strategy:
        return DeviceAsk(type_, number, value // number)
    if hint.strategy == "ApplyForAll":
        return DeviceAsk(type_, None, value)
    return DeviceAsk(type_, value, 100 if hint.exclusive else 1)


def _joint(annotations: Mapping[str, str], asks: tuple[DeviceAsk, ...]) -> tuple[tuple[str, ...], bool]:
    field = names.JOINT_ALLOCATE
    settings = known_keys(embedded(annotations.get(field, "{}"), field), field, "deviceTypes", "requiredScope")
    listed = [
        one_of(type_, f"{field}: a type", DEVICE_TYPES)
        for type_ in sequence(settings.get("deviceTypes"), f"{field}: deviceTypes")
    ]
    joint = tuple(ask.type for ask in asks if ask.type in listed and ask.number)
    same_pcie = bool(one_of(settings.get("requiredScope"), f"{field}: requiredScope", ("SamePCIe",)))
    if same_pcie and not listed and len(asks) > 1:
        raise Invalid(f'{field}: SamePCIe needs deviceTypes, such as ["gpu","rdma"]')
    if same_pcie and len(joint) > 1 and joint[0] != asks[0].type:
        raise Invalid(f"{field}: deviceTypes must list gpu too, since the pod asks for one under SamePCIe")
    return joint, same_pcie


def _partition_spec(annotations: Mapping[str, str]) -> PartitionSpec | None:
    field = names.PARTITION_SPEC
    if annotations.get(field, "null").strip() == "null":
        return None
    spec = known_keys(embedded(annotations[field], field), field, "allocatePolicy", "ringBusBandwidth")
    policy = one_of(spec.get("allocatePolicy"), f"{field}: allocatePolicy", ("BestEffort", "Restricted"))
    bandwidth = amount(f"{field}: ringBusBandwidth", spec.get("ringBusBandwidth") or 0)
    return PartitionSpec(policy == "Restricted", bandwidth)
