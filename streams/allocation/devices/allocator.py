"""The device filter, and the choice of devices when a pod is reserved.

The filter believes a Device that is labelled well planned, and skips the check of its NICs. The choice never does, so
a wrong label costs time but cannot lead to a wrong grant.
"""

from functools import lru_cache, partial
from operator import attrgetter

from streams.allocation.cache.node_info import NodeInfo
from streams.allocation.cache.room import DeviceState
from streams.allocation.devices.candidates import FULLEST_FIRST, DevicePreference
from streams.allocation.devices.causes import NO_DEVICE_OBJECT
from streams.allocation.devices.search import DeviceChoice, DeviceSearch
from streams.allocation.filters.cause import Cause
from streams.allocation.work import Counters
from streams.model import Alignment, DeviceRequest, Grant, Json
from streams.model.alignment import alignment_name
from streams.model.device import DeviceAllocation
from streams.model.koordinator.allocation import annotation_entry
from streams.model.selectors import selects

_MINOR = attrgetter("minor")


def is_trusted(state: DeviceState, request: DeviceRequest) -> bool:
    """Whether a well-planned label takes the place of the filter's check of NICs and VFs."""
    return state.layout.well_planned and bool(request.joint and request.gpu and request.gpu.whole)


class DeviceAllocator:
    def __init__(self) -> None:
        self.counters = Counters()
        self.wrongly_labelled: set[str] = set()  # the nodes whose well-planned label has proved false
        self.filter = lru_cache(maxsize=2**16)(self._filter)
        self.set_preference(FULLEST_FIRST)

    def set_preference(self, preference: DevicePreference) -> None:
        self.preference = preference
        self._search = lru_cache(maxsize=2**14)(partial(_best_devices, preference))
        self.choose = lru_cache(maxsize=2**14)(self.choose_to_place)  # Trials ask again and again, and count once.

    def choose_to_place(self, state: DeviceState, request: DeviceRequest) -> DeviceChoice | Cause:
        """Each placement counts as a check of the NICs, even if a node in the same state has been searched before."""
        self.counters.secondary_checks_run += request.has_secondary
        return self._search(state, request)

    def grant(self, node: NodeInfo, request: DeviceRequest | None) -> Grant | None:
        """The best devices on the node. The caller has checked everything but the devices."""
        if isinstance(self.filter(state := node.room.devices, request), Cause):
            return None
        if not state or not request:
            return Grant(node.name)
        choice = self.choose(state, request)
        return None if isinstance(choice, Cause) else make_grant(node, choice)

    def cause_on(self, state: DeviceState | None, request: DeviceRequest | None) -> Cause | None:
        """Why these devices cannot serve the request, or None if they can. It believes no well-planned label."""
        verdict: object = self.filter(state, request)
        if not isinstance(verdict, Cause) and state and request and is_trusted(state, request):
            verdict = self.choose(state, request)
        return verdict if isinstance(verdict, Cause) else None

    def _filter(self, state: DeviceState | None, request: DeviceRequest | None) -> Alignment | Cause:
        """The best alignment that these devices can give, or why they cannot serve the request."""
        if not request:
            return Alignment.PCIE
        if not state:
            if request.needs_device_object:
                return NO_DEVICE_OBJECT
            return Alignment.UNKNOWN if request.gpu and request.has_secondary else Alignment.PCIE
        self.counters.device_states_checked += 1
        search = DeviceSearch(state, request)
        if request.gpu and (cause := search.check_gpus()):
            return cause
        if not request.has_secondary:
            return Alignment.PCIE
        if is_trusted(state, request):
            self.counters.secondary_checks_skipped += 1
            return Alignment.PCIE
        self.counters.secondary_checks_run += 1
        return search.best_alignment()


def _best_devices(preference: DevicePreference, state: DeviceState, request: DeviceRequest) -> DeviceChoice | Cause:
    return DeviceSearch(state, request, preference).choose()


def make_grant(node: NodeInfo, choice: DeviceChoice) -> Grant:
    """A choice holds for every node whose devices are in the same state. This adds one node's device IDs and VFs."""
    device = node.row.device
    assert device is not None, "devices are chosen only on a node that has a Device"
    devices: Json = {}
    allocations = []
    for ask, picked in choice.picks:
        entries = devices[ask.type] = []
        taken_vfs = () if ask.vf_selector is None else node.taken_vfs()
        for chosen in sorted(picked, key=_MINOR):
            identity, vf = device.identities[chosen.position], None
            if ask.vf_selector is not None:
                groups = zip(device.infos[chosen.position].vf_groups, identity.vf_groups, strict=True)
                matching = (vfs for labels, vfs in groups if selects(ask.vf_selector, dict(labels)))
                vf = min(each for vfs in matching for each in vfs if each.bus_id not in taken_vfs)
            entries.append(annotation_entry(ask, chosen.minor, chosen.charge, identity.id, vf))
            allocations.append(DeviceAllocation(ask.type, chosen.minor, chosen.charge, (vf.bus_id,) if vf else ()))
    if len(devices) > 1:
        devices = dict(sorted(devices.items()))  # as Go writes a map
    return Grant(node.name, devices, alignment_name(choice.alignment, devices), allocations=tuple(allocations))
