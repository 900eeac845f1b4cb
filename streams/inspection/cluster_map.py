"""The cluster as the page draws it. docs/page.md describes these values."""

from collections import defaultdict
from typing import NamedTuple

from streams.allocation import causes
from streams.allocation.account import Account, Resident
from streams.allocation.engine import Engine
from streams.descheduler.standing import alignment_name, units_held
from streams.inspection.checks import FAULTS, flaws_on, idle_gpus
from streams.inspection.words import describe_ask
from streams.model.device import DEVICE_TYPES, Unit, with_both_memory_forms
from streams.model.fields import Json
from streams.model.koordinator import names
from streams.model.quantity import format_amount

SHOWN = ("all", "idle", "free", "trouble")


class _Digest(NamedTuple):
    percent: int | None  # of its GPUs that is allocated; None if it has none
    has_idle_gpus: bool
    trouble: bool
    words: str  # that a search looks in


class ClusterMap:
    """Only the nodes that changed are looked at again, and only those on show are described."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._digests: dict[int, _Digest] = {}  # by slot
        self._version = 0

    def overview(self, query: str = "", show: str = "all") -> Json:
        """The nodes that match, by name."""
        table, terms = self.engine.fitter.table, query.lower().split()
        table.catch_up()
        for slot in (table.versions > self._version).nonzero()[0].tolist():
            self._digests[slot] = self._digest(table.accounts[slot])
        self._version = table.version
        digests = ((slot, self._digests[slot]) for slot in table.by_name.tolist())
        found = [(slot, each) for slot, each in digests if show == "all" or show in _shown_under(each)]
        for term in terms:
            found = [(slot, each) for slot, each in found if term in each.words]
        return {
            "names": [table.accounts[slot].row.name for slot, _ in found],
            "gpu_percent": [each.percent for _, each in found],
            "trouble": [each.trouble for _, each in found],
        }

    def node(self, name: str) -> Json:
        account = self.engine.state.ledger.accounts[name]
        room, labels = account.room, account.row.node.labels if account.row.node else {}
        residents = sorted(account.residents.values(), key=lambda each: (each.held, each.pod.full_name))
        on_devices = [each for each in residents if each.holdings or each.fences()]
        return {
            "name": name,
            "model": labels.get(names.GPU_MODEL),
            "conditions": _conditions(account),
            "findings": [
                {"kind": flaw.kind, "pods": flaw.pods, "message": flaw.message}
                for flaw in flaws_on(account, self.engine.placer)
            ],
            "gpus": room.gpu_percent // 100,
            "gpus_allocated": account.gpu_percent_allocated() / 100,
            "free": {each: format_amount(each, room.free(each)) for each in ("cpu", "memory")},
            "numa": _numa_nodes(account, on_devices),
            "pods": [_pod(each, account) for each in on_devices],
            "other_pods": len(residents) - len(on_devices),
        }

    def filters(self, name: str) -> Json:
        """What `overview` would find the node by, for a page that has no server to ask."""
        digest = self._digests[self.engine.fitter.table.slots[name]]
        return {"words": digest.words, "shown": _shown_under(digest)}

    def _digest(self, account: Account) -> _Digest:
        room, node = account.room, account.row.node
        assert node
        flaws, conditions = list(flaws_on(account, self.engine.placer)), _conditions(account)
        words = [account.row.name, *(f"{key}={value}" for key, value in node.labels.items()), *conditions]
        words += (*(each.pod.full_name for each in account.residents.values()), *(flaw.kind for flaw in flaws))
        allocated, units = account.gpu_percent_allocated(), room.devices.layout.units if room.devices else ()
        is_closed = bool(room.fences) or not {"cordoned", "not ready"}.isdisjoint(conditions) or bool(node.fault)
        return _Digest(
            -(-100 * allocated // room.gpu_percent) if room.gpu_percent else None,
            bool(idle_gpus(room.devices)) if room.devices else room.gpu_percent_free >= 100,
            is_closed or any(flaw.kind in FAULTS for flaw in flaws) or not all(unit.healthy for unit in units),
            "\n".join(words).lower(),
        )


def _shown_under(digest: _Digest) -> list[str]:
    tests = {"idle": digest.has_idle_gpus, "free": digest.percent == 0, "trouble": digest.trouble}
    return [name for name, passes in tests.items() if passes]


def _conditions(account: Account) -> list[str]:
    node, room = account.row.node, account.room
    assert node
    taints = (causes.untolerated(taint) for taint in node.taints if taint.effect != "PreferNoSchedule")
    found = [*(cause.removeprefix("untolerated ") for cause in taints), *room.fences.values()]
    found += [causes.UNREADABLE_NODE] if node.fault else []
    found += [causes.NO_DEVICE_OBJECT] if room.gpu_percent and not room.devices else []
    return list(dict.fromkeys(found))


def _pod(resident: Resident, account: Account) -> Json:
    request = resident.pod.shape.demand.devices
    return {
        "pod": resident.pod.full_name,
        "held": resident.held,
        "asks": describe_ask(request.asks[0]) if request else "",
        "alignment": alignment_name(resident, units_held(resident, account.row)),
    }


def _numa_nodes(account: Account, residents: list[Resident]) -> list[Json]:
    holdings = defaultdict(list)
    for index, resident in enumerate(residents):
        for holding in resident.holdings:
            holdings[holding[:2]].append((index, holding))
    places: dict[int | None, dict[str | None, list[Json]]] = defaultdict(lambda: defaultdict(list))
    for unit in sorted(account.row.device.units if account.row.device else (), key=_place):
        holders = [
            {"pod": index, "share": with_both_memory_forms(holding.amounts, unit).share, "vfs": len(holding.vfs)}
            for index, holding in holdings[unit.kind, unit.minor]
        ]
        device = {"type": unit.kind, "minor": unit.minor, "healthy": unit.healthy, "holders": holders}
        places[unit.numa][unit.pcie].append(device)
    return [
        {"id": numa, "groups": [{"id": pcie, "devices": devices} for pcie, devices in groups.items()]}
        for numa, groups in places.items()
    ]


def _place(unit: Unit) -> tuple[bool, int, int, int]:
    return unit.numa is None, unit.numa or 0, DEVICE_TYPES.index(unit.kind), unit.minor
