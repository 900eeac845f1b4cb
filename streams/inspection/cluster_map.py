"""The data from which the page draws the cluster. docs/json.md describes it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType

from streams.allocation import ClaimRoom, Engine, NodeInfo, Resident, Room, node_conditions
from streams.inspection.auditor import Finding
from streams.inspection.checks import flaws_on
from streams.inspection.claimed import claimed_devices
from streams.inspection.device_ids import id_words
from streams.inspection.flaws import DELETED_DEVICE, FAULTS, MISALIGNED, MISMATCH, TAINTED, UNUSABLE_POOL, Flaw
from streams.inspection.gaps import gaps_on
from streams.inspection.search import has_term
from streams.inspection.stages import stage_of
from streams.inspection.tiles import numa_nodes
from streams.inspection.words import NOUNS, counted, describe_ask
from streams.model import Json
from streams.model.dra.attributes import qualified
from streams.model.pools import pool_in
from streams.model.quantity import format_amount

SHOWN = ("all", "idle", "free", "trouble", "findings")

_TROUBLE = (*FAULTS, MISMATCH, TAINTED, UNUSABLE_POOL, DELETED_DEVICE)
_PRODUCT_NAME = "productName"  # the attribute that both NVIDIA's and AMD's drivers have


Noted = Mapping[str, Sequence[Finding]]  # by node: the findings that take more than a look at that node as it is


@dataclass(slots=True)
class _Digest:
    percent: int | None  # the allocated part of its GPUs; None if it has none
    has_idle_gpus: bool
    trouble: bool
    has_findings: bool
    words: str  # the text that a search matches
    id_words: str | None = None  # likewise, of its devices, once a search has needed them


class ClusterMap:
    """Recomputes only the nodes that changed, and describes in full only those that are shown."""

    def __init__(self, engine: Engine, is_live: bool = False) -> None:
        self.engine, self.is_live = engine, is_live
        self._digests: dict[int, _Digest] = {}  # by slot
        self._version = 0

    def overview(self, query: str = "", show: str = "all", noted: Noted = MappingProxyType({})) -> Json:
        """The nodes that match, by name."""
        table, digests = self.engine.table, self._digests
        table.refresh()
        for slot in table.changed_since(self._version).nonzero()[0].tolist():
            digests[slot] = self._digest(table.nodes[slot])
        self._version = table.version
        slots, kinds = table.by_name.tolist(), dict[int, str]()
        for name in noted.keys() & table.slots.keys():
            kinds[table.slots[name]] = "\n".join(each.kind for each in noted[name])
        found = [each for each in slots if show == "all" or show in _shown_under(digests[each], each in kinds)]
        for term in query.lower().split():
            named = {each for each in slots if has_term(digests[each].words, term) or term in kinds.get(each, "")}
            # Ids are the last resort, or else the node gpu-1 would be lost among those that have a device gpu-1.
            found = [each for each in found if (each in named if named else term in self._id_words(each))]
        return {
            "names": [table.nodes[each].row.name for each in found],
            "gpu_percent": [digests[each].percent for each in found],
            "trouble": [digests[each].trouble for each in found],
            "has_findings": [digests[each].has_findings or each in kinds for each in found],
        }

    def node(self, name: str, query: str | None = None, noted: Sequence[Finding] = ()) -> Json:
        """With a `query`, each device has its ids, and says whether the query names it."""
        node_info, state = self.engine.state.ledger.nodes[name], self.engine.state
        room, words = node_info.room, self._digest(node_info).words if query else ""
        residents = sorted(node_info.residents.values(), key=lambda each: (each.held, each.pod.full_name))
        in_use = {use.claim for each in residents if not each.held for use in each.claims}
        residents = [each for each in residents if not (each.is_claim and each.pod.full_name in in_use)]
        on_devices = [each for each in residents if _has_devices(each, node_info)]
        infos = (None if each.held else state.pods.get(each.pod.uid) for each in on_devices)
        stages = [stage_of(info, self.is_live) if info else None for info in infos]
        flaws = self._flaws(node_info)
        terms = None if query is None else [term for term in query.lower().split() if term not in words]
        return {
            "name": name,
            "pool": self._pool(node_info),
            "model": room.inventory.model or _published_model(room.claimable),
            "conditions": node_conditions(node_info),
            "findings": _findings(flaws, noted),
            "gpus": room.physical_percent // 100,
            "gpus_allocated": node_info.physical_percent_allocated() / 100,
            "free": {each: format_amount(each, room.free(each)) for each in ("cpu", "memory")},
            "numa": numa_nodes(node_info, on_devices, flaws, terms),
            "pods": [_pod(each, node_info) | {"stage": stage} for each, stage in zip(on_devices, stages, strict=True)],
            "other_pods": len(residents) - len(on_devices),
        }

    def filters(self, name: str, noted: Sequence[Finding] = ()) -> Json:
        """The values that `overview` filters on. A report embeds them, since it has no server to ask."""
        digest = self._digests[self.engine.table.slots[name]]
        words = "\n".join((digest.words, *(each.kind for each in noted)))
        return {"words": words, "shown": _shown_under(digest, bool(noted))}

    def _flaws(self, node_info: NodeInfo) -> list[Flaw]:
        return [*flaws_on(node_info, self.engine), *gaps_on(node_info)]

    def _pool(self, node_info: NodeInfo) -> str | None:
        label, node = self.engine.policy.pool_label, node_info.row.node
        return pool_in(node.labels, label) if label and node else None

    def _id_words(self, slot: int) -> str:
        if (digest := self._digests[slot]).id_words is None:
            digest.id_words = id_words(self.engine.table.nodes[slot])
        return digest.id_words

    def _digest(self, node_info: NodeInfo) -> _Digest:
        room, node = node_info.room, node_info.row.node
        assert node
        flaws, conditions, pool = self._flaws(node_info), node_conditions(node_info), self._pool(node_info)
        words = [node_info.name, *(f"{key}={value}" for key, value in node.labels.items()), *conditions]
        words += (*(each.pod.full_name for each in node_info.residents.values()), *(flaw.kind for flaw in flaws))
        words += (use.claim for each in node_info.residents.values() for use in each.claims)
        words += [f"pool={pool}"] if pool else []
        allocated, infos = node_info.physical_percent_allocated(), room.devices.layout.infos if room.devices else ()
        has_failed = bool(node_info.failed) or not all(info.healthy for info in infos)
        is_closed = bool(room.fences or node.error) or any(each.is_hard and each.node_condition for each in node.taints)
        return _Digest(
            -(-100 * allocated // room.physical_percent) if room.physical_percent else None,
            _has_idle_gpus(room),
            is_closed or has_failed or any(flaw.kind in _TROUBLE and flaw.is_local for flaw in flaws),
            any(flaw.is_local for flaw in flaws),
            "\n".join(sorted(words)).lower(),  # A report's bytes must not depend on the order in which pods came.
        )


def noted_by_node(findings: Iterable[Finding]) -> Noted:
    """Of what has passed, only faults mark a node."""
    nodes: dict[str, list[Finding]] = {}
    for each in findings:
        if not each.until or each.kind in FAULTS:
            nodes.setdefault(each.node, []).append(each)
    return nodes


def _findings(flaws: list[Flaw], noted: Sequence[Finding]) -> list[Json]:
    """Faults come first, and what has passed comes last. A misaligned pod is marked in the list of pods too."""
    kinds = {flaw.kind for flaw in flaws}
    found: list[tuple[Flaw | Finding, str | None]] = [(flaw, None) for flaw in flaws]
    found += ((each, each.until) for each in noted if each.until or each.kind not in kinds)
    found.sort(key=lambda pair: (bool(pair[1]), pair[0].kind not in FAULTS, pair[0].kind == MISALIGNED))
    return [{"kind": each.kind, "pods": each.pods, "message": each.message, "until": until} for each, until in found]


def _has_idle_gpus(room: Room) -> bool:
    if room.claimable and room.has_gpus_to_claim and not room.offer.types:
        return 100 in room.claimable.figures.free_by_card
    return bool(room.devices.idle_gpus()) if room.devices else room.physical_percent_free >= 100


def _published_model(room: ClaimRoom | None) -> str | None:
    devices = room.published.devices if room else ()
    names = (each.facts.value(qualified(_PRODUCT_NAME, each.id.driver)) for each in devices if each.reach.node)
    return ", ".join(sorted({name for name in names if isinstance(name, str)})) or None


def _shown_under(digest: _Digest, is_noted: bool = False) -> list[str]:
    tests = {"idle": digest.has_idle_gpus, "free": digest.percent == 0, "trouble": digest.trouble}
    return [name for name, passes in (tests | {"findings": digest.has_findings or is_noted}).items() if passes]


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
