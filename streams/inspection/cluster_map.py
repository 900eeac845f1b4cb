"""The data from which the page draws the cluster. docs/page.md describes it."""

from collections import Counter, defaultdict
from typing import NamedTuple

from streams.allocation import ClaimRoom, Engine, NodeInfo, Resident, Room, node_conditions
from streams.inspection.checks import flaws_on
from streams.inspection.claim_map import published_tiles
from streams.inspection.claimed import claimed_devices
from streams.inspection.flaws import DOUBLE_GRANT, FAULTS, MISMATCH, TAINTED, UNUSABLE_POOL, Flaw
from streams.inspection.words import NOUNS, counted, describe_ask
from streams.model import DeviceInfo, Json
from streams.model.device import DEVICE_TYPES, with_both_memory_forms
from streams.model.dra.attributes import qualified
from streams.model.quantity import format_amount

SHOWN = ("all", "idle", "free", "trouble")

_TROUBLE = (*FAULTS, MISMATCH, TAINTED, UNUSABLE_POOL)
_PRODUCT_NAME = "productName"  # the attribute that both NVIDIA's and AMD's drivers have


class _Digest(NamedTuple):
    percent: int | None  # the allocated part of its GPUs; None if it has none
    has_idle_gpus: bool
    trouble: bool
    words: str  # the text that a search matches


class ClusterMap:
    """Recomputes only the nodes that changed, and describes in full only those that are shown."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._digests: dict[int, _Digest] = {}  # by slot
        self._version = 0

    def overview(self, query: str = "", show: str = "all") -> Json:
        """The nodes that match, by name."""
        table, terms = self.engine.table, query.lower().split()
        table.refresh()
        for slot in table.changed_since(self._version).nonzero()[0].tolist():
            self._digests[slot] = self._digest(table.nodes[slot])
        self._version = table.version
        digests = ((slot, self._digests[slot]) for slot in table.by_name.tolist())
        found = [(slot, each) for slot, each in digests if show == "all" or show in _shown_under(each)]
        for term in terms:
            found = [(slot, each) for slot, each in found if term in each.words]
        return {
            "names": [table.nodes[slot].row.name for slot, _ in found],
            "gpu_percent": [each.percent for _, each in found],
            "trouble": [each.trouble for _, each in found],
        }

    def node(self, name: str) -> Json:
        node_info = self.engine.state.ledger.nodes[name]
        room = node_info.room
        residents = sorted(node_info.residents.values(), key=lambda each: (each.held, each.pod.full_name))
        in_use = {use.claim for each in residents if not each.held for use in each.claims}
        residents = [each for each in residents if not (each.is_claim and each.pod.full_name in in_use)]
        on_devices = [each for each in residents if _has_devices(each, node_info)]
        flaws = list(flaws_on(node_info, self.engine))
        return {
            "name": name,
            "model": room.inventory.model or _published_model(room.claimable),
            "conditions": node_conditions(node_info),
            "findings": [{"kind": flaw.kind, "pods": flaw.pods, "message": flaw.message} for flaw in flaws],
            "gpus": room.physical_percent // 100,
            "gpus_allocated": node_info.physical_percent_allocated() / 100,
            "free": {each: format_amount(each, room.free(each)) for each in ("cpu", "memory")},
            "numa": _numa_nodes(node_info, on_devices, flaws),
            "pods": [_pod(each, node_info) for each in on_devices],
            "other_pods": len(residents) - len(on_devices),
        }

    def filters(self, name: str) -> Json:
        """The values that `overview` filters on. A report embeds them, since it has no server to ask."""
        digest = self._digests[self.engine.table.slots[name]]
        return {"words": digest.words, "shown": _shown_under(digest)}

    def _digest(self, node_info: NodeInfo) -> _Digest:
        room, node = node_info.room, node_info.row.node
        assert node
        flaws, conditions = list(flaws_on(node_info, self.engine)), node_conditions(node_info)
        words = [node_info.name, *(f"{key}={value}" for key, value in node.labels.items()), *conditions]
        words += (*(each.pod.full_name for each in node_info.residents.values()), *(flaw.kind for flaw in flaws))
        words += (use.claim for each in node_info.residents.values() for use in each.claims)
        allocated, infos = node_info.physical_percent_allocated(), room.devices.layout.infos if room.devices else ()
        has_failed = bool(node_info.failed) or not all(info.healthy for info in infos)
        is_closed = bool(room.fences or node.error) or any(each.is_hard and each.node_condition for each in node.taints)
        return _Digest(
            -(-100 * allocated // room.physical_percent) if room.physical_percent else None,
            _has_idle_gpus(room),
            is_closed or has_failed or any(flaw.kind in _TROUBLE and flaw.is_local for flaw in flaws),
            "\n".join(sorted(words)).lower(),
        )


def _has_idle_gpus(room: Room) -> bool:
    if room.claimable and room.has_gpus_to_claim and not room.offer.types:
        return 100 in room.claimable.figures.free_by_card
    return bool(room.devices.idle_gpus()) if room.devices else room.physical_percent_free >= 100


def _published_model(room: ClaimRoom | None) -> str | None:
    devices = room.published.devices if room else ()
    names = (each.facts.value(qualified(_PRODUCT_NAME, each.id.driver)) for each in devices if each.reach.node)
    return ", ".join(sorted({name for name in names if isinstance(name, str)})) or None


def _shown_under(digest: _Digest) -> list[str]:
    tests = {"idle": digest.has_idle_gpus, "free": digest.percent == 0, "trouble": digest.trouble}
    return [name for name, passes in tests.items() if passes]


def _has_devices(resident: Resident, node_info: NodeInfo) -> bool:
    is_recorded = resident.allocations or resident.claims or resident.pod.claim_refs or resident.unrecorded()
    return bool(is_recorded or _of_plugins(resident, node_info) or node_info.fences_of(resident))


def _of_plugins(resident: Resident, node_info: NodeInfo) -> str:
    """What the pod has of the node's accelerators, by the names of their device plugin."""
    parts = node_info.room.inventory.parts
    return ", ".join(f"{amount} {name}" for name, amount in resident.pod.shape.demand.totals if name in parts)


def _of_claims(resident: Resident, node_info: NodeInfo) -> str:
    """Its claimed devices, counted by type."""
    kinds = Counter((each.type or "", each.share, each.admin_access) for each in claimed_devices(resident, node_info))
    words = []
    for (type_, share, is_admin), number in kinds.items():
        noun = NOUNS.get(type_, "device")
        if 0 < share < 100:  # Several parts may be of one device.
            words.append(f"{number} parts of {share}% of a {noun}" if number > 1 else f"{share}% of 1 {noun}")
        else:
            words.append("admin access to " * is_admin + counted(number, noun))
    return " + ".join(words)


def _pod(resident: Resident, node_info: NodeInfo) -> Json:
    request = resident.pod.shape.demand.devices
    is_described = resident.allocations or node_info.room.inventory.is_whole_gpus
    asks = describe_ask(request.asks[0]) if request and is_described else _of_plugins(resident, node_info)
    return {
        "pod": resident.pod.full_name,
        "held": resident.held and not resident.is_claim,
        **({"is_claim": True} if resident.is_claim else {}),
        "asks": _of_claims(resident, node_info) or asks,
        "alignment": node_info.alignment_name(resident),
    }


def _numa_nodes(node_info: NodeInfo, residents: list[Resident], flaws: list[Flaw]) -> list[Json]:
    allocations = defaultdict(list)
    for index, resident in enumerate(residents):
        for allocation in resident.allocations:
            allocations[allocation[:2]].append((index, allocation))
    places: dict[int | None, dict[str | None, list[Json]]] = defaultdict(lambda: defaultdict(list))
    for info in sorted(node_info.row.device.infos if node_info.row.device else (), key=_place):
        holders = [
            {"pod": index, "share": with_both_memory_forms(allocation.amounts, info).share, "vfs": len(allocation.vfs)}
            for index, allocation in allocations[info.type, info.minor]
        ]
        device = {"type": info.type, "minor": info.minor, "healthy": info.healthy, "holders": holders}
        places[info.numa][info.pcie].append(device)
    if node_info.room.claimable or any(each.claims for each in residents):
        twice = {device for each in flaws if each.kind == DOUBLE_GRANT for device in each.devices}
        for place, device in published_tiles(node_info.room.claimable or ClaimRoom(), residents, twice):
            places[place.numa][place.pcie].append(device)
    return [
        {"id": numa, "groups": [{"id": pcie, "devices": devices} for pcie, devices in groups.items()]}
        for numa, groups in sorted(places.items(), key=lambda item: (item[0] is None, item[0] or 0))
    ]


def _place(info: DeviceInfo) -> tuple[bool, int, int, int]:
    return info.numa is None, info.numa or 0, DEVICE_TYPES.index(info.type), info.minor
