"""Idle GPUs that the cluster's pods cannot use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streams.allocation import Engine, Integers, NodeInfo, Resident, resident_of, without_allocated
from streams.inspection.claimed import devices_in
from streams.inspection.explanation import Miss
from streams.inspection.flaws import STRANDED, Flaw
from streams.inspection.misses import miss_on
from streams.inspection.overage import waits_for_quota
from streams.inspection.words import counted, describe_demand, holders_of
from streams.model import Demand, Pod, Shape
from streams.model.device import GPU
from streams.model.device_plugins import DevicePlugins
from streams.model.dra import cel
from streams.model.dra.claims import DeviceClass
from streams.model.dra.drivers import likely_demand
from streams.model.dra.requests import Choice, ClaimAsk, ClaimSpec
from streams.model.koordinator import names
from streams.model.pod import read_pod

MOST_SHAPES = 64

_MOST_FILLERS = 1024


def _pod_asking(resource: str, amount: int) -> Pod:
    spec = {"containers": [{"resources": {"requests": {resource: amount, "cpu": 1}}}]}
    return read_pod({"metadata": {"name": "any", "namespace": "default"}, "spec": spec})


_ANY_POD = _pod_asking(names.GPU_RATIO, 100)


def _stand_ins(engine: Engine) -> list[Pod]:
    """For an input that has no GPU pod. Between them they can use any vendor's accelerators."""
    listed = {name for room in engine.table.free.rooms.values() for name in room.inventory.counted}
    return [
        *(_pod_asking(name, 1) for name in (*names.VENDOR_GPUS, *sorted(listed - set(names.VENDOR_GPUS)))),
        _ANY_POD,
        *_pods_claiming(engine),
    ]


def _pods_claiming(engine: Engine) -> Iterator[Pod]:
    for each in sorted(engine.state.objects.every(DeviceClass), key=lambda each: each.name):
        type_, percent = likely_demand(each.name, each.selectors, False)
        if type_ == GPU and not (each.error or cel.why_unusable(each.selectors)):
            spec = ClaimSpec(((Choice("gpu", each.name, each.selectors, type=GPU, percent=percent),),))
            demand = Demand((("cpu", 1000), ("pods", 1)), claims=(ClaimAsk("any", spec),))
            yield replace(_ANY_POD, shape=Shape(demand))


def _next_like(pod: Pod) -> Pod:
    """Only the shape is kept, since the next pod of that shape may have other labels, affinities and claims."""
    demand = pod.shape.demand
    claims = tuple(each._replace(is_shared=False) for each in demand.claims)
    return replace(_ANY_POD, shape=pod.shape._replace(demand=demand._replace(claims=claims)))


def asks_for_gpus(pod: Pod, plugins: DevicePlugins) -> bool:
    return plugins.asks_for_accelerators(pod.shape.demand) and not pod.shape.unsupported


def stranded_gpus(engine: Engine, samples: Sequence[Pod]) -> Iterator[tuple[str, Flaw]]:
    """The stranded GPUs of each node. `samples` has one pod of each shape that asks for GPUs."""
    table = engine.table
    table.refresh()
    pods = list(map(_next_like, samples)) or _stand_ins(engine)
    idle = table.free.gpu_counts()[0] * table.in_use()
    for slot in idle.nonzero()[0].tolist():
        idle[slot] = min(idle[slot], _known_to_be_idle(table.nodes[slot]))
    usable, best = np.zeros_like(idle), np.zeros_like(idle)
    for index, pod in sorted(enumerate(pods), key=lambda pair: _size(pair[1], engine)):
        is_open = usable < idle
        copies = engine.copies.exactly(pod, engine.copies.at_most(pod.shape) * is_open)
        gpus = _gpus_taken(pod, copies, idle, engine.state.plugins)
        for slot in copies.nonzero()[0].tolist() if pod.shape.demand.claims else ():
            if table.nodes[slot].room.has_gpus_to_claim:  # What a claim takes depends on the node's devices.
                filled, _ = _filled(table.nodes[slot], pod, engine)
                gpus[slot] = idle[slot] - _known_to_be_idle(filled)
        best = np.where(gpus > usable, index, best)
        usable = np.maximum(usable, gpus)
    waiting = _waiting(engine)
    for slot in table.by_name[idle[table.by_name] > 0].tolist():
        node_info = table.nodes[slot]
        if usable[slot] < idle[slot]:
            pod = pods[best[slot]] if usable[slot] else _nearest(node_info, pods, engine)
            yield node_info.name, _unusable(node_info, pod, int(idle[slot]), int(usable[slot]), engine)
        elif flaw := _too_few(node_info, waiting, int(idle[slot]), engine):
            yield node_info.name, flaw


def _known_to_be_idle(node_info: NodeInfo) -> int:
    """A pod with no allocation uses some of the GPUs that look idle. With MIG or a claim, it may be any number."""
    room = node_info.room
    if room.claimable and room.has_gpus_to_claim and not room.offer.types:
        return room.claimable.figures.free_by_card.count(100)
    uses = (use for _, pod in node_info.fencing_pods() for use in pod.shape.demand.foreign)
    return 0 if any(GPU in room.offer.at_risk_from(use) for use in uses) else room.physical_percent_free // 100


def _size(pod: Pod, engine: Engine) -> tuple[int, int]:
    return engine.state.accelerators_of(Resident(pod, "", ())), dict(pod.shape.demand.totals).get("cpu", 0)


def _gpus_taken(pod: Pod, copies: Integers, idle: Integers, plugins: DevicePlugins) -> Integers:
    """How many idle GPUs pods of this shape would use. A GPU counts as used even if they take only a part."""
    if not (gpu := pod.shape.demand.gpu):
        # A device plugin may put parts on any of its devices.
        whole, part = divmod(plugins.percent_asked(pod.shape.demand.totals), 100)
        return idle * (copies > 0) if part else copies * whole
    if not gpu.number or not gpu.share:
        return idle * (copies > 0)
    return -(-copies * gpu.number // (100 // gpu.share))


def _nearest(node_info: NodeInfo, pods: Sequence[Pod], engine: Engine) -> Pod:
    return min(pods, key=lambda pod: (not engine.shape_placer.matches(pod.shape, node_info.name), _size(pod, engine)))


def _filled(node_info: NodeInfo, pod: Pod, engine: Engine) -> tuple[NodeInfo, int]:
    """A copy of the node with as many more such pods as fit, and their number."""
    filled, count = node_info.without(), 0
    while count < _MOST_FILLERS and (grant := engine.shape_placer.grant_in(filled, pod.shape)):
        count += 1
        filled.add(resident_of(replace(pod, uid=f"filler {count}", namespace="those", name="pods"), grant))
        if pod.shape.demand.claims and not _known_to_be_idle(filled):
            break
    return filled, count


def _unusable(node_info: NodeInfo, pod: Pod, idle: int, usable: int, engine: Engine) -> Flaw:
    filled, count = _filled(node_info, pod, engine) if usable else (node_info, 0)
    miss = miss_on(filled, pod, "no room", engine.pod_placer)
    part = f"{idle - usable} of " * (idle > 1)
    lead = f"No request that has been seen could use {part}its {counted(idle, 'idle GPU')}."
    like = f"After {counted(count, 'new pod')}" if count else "For a pod"
    why = miss.message.replace("those/pods", "the new pods")
    message = f"{lead} {like} of {describe_demand(pod.shape.demand)}, {why}."
    return _flaw(node_info, miss, message, idle - usable)


def _waiting(engine: Engine) -> list[Pod]:
    """One pod of each shape that waits for room."""
    infos = [info for info in engine.state.waiting() if asks_for_gpus(info.pod, engine.state.plugins)]
    if engine.state.teams.active:
        units = {info.starts_with or info.pod.uid: info.pod.uid for info in infos}
        over = {name for name, uid in units.items() if waits_for_quota(engine, engine.unit_of(uid))}
        infos = [info for info in infos if (info.starts_with or info.pod.uid) not in over]
    pods = (info.pod for info in infos)
    by_shape = {
        pod.shape: pod
        for pod in reversed(
            [without_allocated(pod, engine.state) for pod in pods if not engine.pod_placer.prefilter(pod)]
        )
    }
    return list(by_shape.values())[::-1][:MOST_SHAPES]


def _too_few(node_info: NodeInfo, waiting: list[Pod], idle: int, engine: Engine) -> Flaw | None:
    """Idle GPUs that smaller pods could use, but that are too few for the pods which are waiting."""
    shape_placer, node = engine.shape_placer, node_info.name
    admitted = [pod for pod in waiting if shape_placer.matches(pod.shape, node)]
    if not admitted or any(shape_placer.grant_in(node_info, pod.shape) for pod in admitted):
        return None
    empty = node_info.without(node_info.residents)
    could_fit = (pod for pod in admitted if shape_placer.grant_in(empty, pod.shape))
    pod = next((pod for pod in could_fit if not shape_placer.place(pod.shape)), None)
    if not pod:
        return None
    miss = miss_on(node_info, pod, "no room", engine.pod_placer)
    return _flaw(
        node_info,
        miss,
        f"No waiting pod can use its {counted(idle, 'idle GPU')}. For {pod.full_name}, {miss.message}.",
        idle,
    )


def _flaw(node_info: NodeInfo, miss: Miss, message: str, gpus: int) -> Flaw:
    named = {name for lack in miss.lacks for name in lack.holders}
    named |= {pod.full_name for _, pod in node_info.fencing_pods()}
    pods = tuple(name for name in holders_of(node_info.residents.values()) if name in named)
    devices = tuple(f"gpu {gpu.minor}" for gpu in node_info.room.devices.idle_gpus()) if node_info.room.devices else ()
    if not devices and (room := node_info.room.claimable):
        cards = zip(room.published.wiring.cards, room.figures.free_by_card, strict=True)
        devices = tuple(str(devices_in(card, room)[0]) for card, free in cards if free == 100)
    return Flaw(STRANDED, "", pods, devices, message, gpus)
