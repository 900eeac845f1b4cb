"""What one node lacks for one pod, in numbers, and who has it. The device search says what fits; this only words it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator

from streams.allocation import causes
from streams.allocation.account import Account
from streams.allocation.gates import fence_objection, port_objection
from streams.allocation.room import ALL, DeviceState
from streams.allocation.search.candidates import Supply, Taste, groups_of, supply_for
from streams.allocation.search.search import Search
from streams.inspection.explanation import Lack
from streams.inspection.words import NOUNS, counted, describe_part, holder_name, holders_of, some
from streams.model.device import GPU, Unit
from streams.model.device_request import DeviceRequest
from streams.model.koordinator import names
from streams.model.pod import Demand
from streams.model.quantity import format_amount, format_bytes
from streams.model.selectors import selects

Shortage = tuple[str, Lack | None]  # the words follow the node's name


def shortages(account: Account, demand: Demand) -> list[Shortage]:
    room, request = account.room, demand.devices
    if room.fences and fence_objection(room, demand):
        return [(_fence(account, demand), None)]
    found = list(_of_devices(account, room.devices, request)) if room.devices and request else []
    told = {lack.resource for _, lack in found if lack}
    if request and request.needs_device_object and not room.devices:
        found.append(("has no Device object, which the pod's hint or scope needs", None))
    for name, amount in demand.totals:
        if room.free(name) < amount and names.TYPE_OF_RESOURCE.get(name) not in told:
            found.append(_of_total(account, name, amount))
    if port_objection(room, demand):
        users = (each for each in account.residents.values() if _shares_a_port(each.pod.shape.demand, demand))
        found.append((f"has the pod's host port taken by {some(holders_of(users))}", None))
    return found


def _shares_a_port(first: Demand, second: Demand) -> bool:
    return any(port.collides_with(other) for port in first.ports for other in second.ports)


def _fence(account: Account, demand: Demand) -> str:
    kinds = {ALL, *(ask.kind for ask in (demand.devices.asks if demand.devices else ()))}
    if pods := sorted({pod.full_name for kind, pod in account.fencers() if kind in kinds}):
        return f"is fenced, since what {some(pods)} {'holds' if len(pods) == 1 else 'hold'} cannot be read"
    return f"has a Device object that cannot be read ({account.row.device and account.row.device.fault})"


def _of_total(account: Account, name: str, amount: int) -> Shortage:
    room = account.room
    used = ((dict(each.pod.shape.demand.totals).get(name, 0), each) for each in account.residents.values())
    holders = tuple(name for _, name in sorted((-taken, holder_name(each)) for taken, each in used if taken))
    lack, total = Lack(name, amount, room.free(name), holders), room.allocatable.get(name, 0)
    if not total:
        return f"has no {name}", lack
    if total < amount:
        return f"has {name} {format_amount(name, total)} in all, of the {format_amount(name, amount)} needed", lack
    if name == "pods":
        return f"has as many pods as it may, {total}", lack
    free = f"has {name} {format_amount(name, lack.free)} free of the {format_amount(name, amount)} needed"
    return f"{free}, with most taken by {some(holders)}", lack


def _of_devices(account: Account, state: DeviceState, request: DeviceRequest) -> Iterator[Shortage]:
    supplies = [supply_for(ask, state, Taste()) for ask in request.asks]
    if short := [supply for supply in supplies if supply.shortage]:
        yield from (_too_few(account, state, supply) for supply in short)
        return
    verdict, gpus = Search(state, request, Taste()).best_alignment(), supplies[0]
    free = f"has {counted(len(gpus.candidates), f'free {NOUNS[gpus.ask.kind]}')}"
    if verdict == causes.NOT_SAME_PCIE:
        yield _apart(account, state, free, gpus, [each for each in supplies[1:] if each.ask.kind in request.joint])
    elif verdict == causes.NO_PARTITION:
        minors = ",".join(str(minor) for minor in sorted(each.minor for each in gpus.candidates))
        yield f"{free} ({minors}), but no allowed partition of {gpus.number} among them", None
    elif isinstance(verdict, str):
        scope = gpus.ask.scope
        places = Counter({"PCIe": each.pcie, "NUMANode": each.numa}.get(scope, each.minor) for each in gpus.candidates)
        most = max((count for place, count in places.items() if place is not None), default=0)
        lack = Lack(gpus.ask.kind, gpus.number, most, _holders(account, lambda unit: unit.kind == gpus.ask.kind))
        yield f"{free}, but at most {most} of the {gpus.number} needed in one {scope} scope", lack


def _too_few(account: Account, state: DeviceState, supply: Supply) -> Shortage:
    ask, noun, units = supply.ask, NOUNS[supply.ask.kind], state.layout.units
    able = {each.minor for each in supply.candidates}
    installed = [unit for unit in units if unit.kind == ask.kind]
    matching = [unit for unit in installed if selects(ask.selector, dict(unit.labels))]
    others = {unit for unit in matching if unit.minor not in able}
    lack = Lack(ask.kind, supply.number, len(able), _holders(account, lambda unit: unit in others and unit.healthy))
    needed = f"of the {supply.number} needed"
    if len(installed) < supply.number:
        return f"has {counted(len(installed), noun)} in all, {needed}" if installed else f"has no {noun}s", lack
    if len(matching) < supply.number:
        return f"has {counted(len(matching), noun)} that the pod's selector matches, {needed}", lack
    if ask.vf_selector is not None:
        words = f"has {counted(len(able), noun)} with room and a free, matching VF, {needed}"
    elif part := describe_part(ask):
        words = f"has {counted(len(able), noun)} with {part} free, {needed}{_emptiest(state, others, supply)}"
    else:
        words = f"has {counted(len(able), f'free {noun}')} {needed}"
    if failed := sorted(unit.minor for unit in others if not unit.healthy):
        words += f", with {noun} {','.join(map(str, failed))} failed"
    return words + (
        f", {'and' if failed else 'with'} the rest taken by {some(lack.holders)}" * bool(lack.holders)
    ), lack


def _emptiest(state: DeviceState, units: Collection[Unit], supply: Supply) -> str:
    left = ((state.free[state.layout.positions[unit.kind, unit.minor]], -unit.minor) for unit in units if unit.healthy)
    free, minor = max(left, default=(None, 0))
    if not free or free.share <= 0:
        return ""
    amounts = f"{free.share}%"
    if supply.ask.kind == GPU:
        amounts += f", {format_bytes(max(0, free.memory))}"
        amounts += f", core {max(0, free.core)}" if free.core < (supply.ask.core or 0) else ""
    return f" (the nearest, {NOUNS[supply.ask.kind]} {-minor}, has {amounts})"


def _apart(account: Account, state: DeviceState, free: str, gpus: Supply, companions: list[Supply]) -> Shortage:
    if None in groups_of(gpus.candidates):
        return f"{free}, but its Device does not say which PCIe groups they are in", None
    for nics in companions:
        bare, noun = groups_of(gpus.candidates) - groups_of(nics.candidates), NOUNS[nics.ask.kind]
        beside = sum(each.pcie not in bare for each in gpus.candidates)
        if beside >= gpus.number:
            continue
        there = {unit for unit in state.layout.units if unit.kind == nics.ask.kind and unit.pcie in bare}
        holders = _holders(account, there.__contains__)
        whose = f"whose {noun}s are taken by {some(holders)}" if holders else f"with no {noun} that would do"
        how_many = f"{len(gpus.candidates) - beside} of them " if beside else ""
        return f"{free}, but {how_many}in groups {whose}", Lack(gpus.ask.kind, gpus.number, beside, holders)
    asked = " and ".join(counted(each.number, NOUNS[each.ask.kind]) for each in (gpus, *companions))
    others = " and ".join(counted(len(each.candidates), f"free {NOUNS[each.ask.kind]}") for each in companions)
    return f"{free} and {others}, but no {asked} among them occupy the same PCIe groups", None


def _holders(account: Account, is_wanted: Callable[[Unit], bool]) -> tuple[str, ...]:
    units = account.row.device.units if account.row.device else ()
    wanted = {(unit.kind, unit.minor) for unit in units if is_wanted(unit)}
    return holders_of(each for each in account.residents.values() if any(held[:2] in wanted for held in each.holdings))
