"""Idle GPUs that the cluster's pods cannot use."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streams.allocation import capacity
from streams.allocation.account import Account, Resident
from streams.allocation.capacity import Integers
from streams.allocation.engine import Engine
from streams.allocation.grant import resident_of
from streams.inspection.checks import STRANDED, Flaw, idle_gpus
from streams.inspection.explanation import Miss
from streams.inspection.misses import miss_on
from streams.inspection.words import counted, describe_demand, holders_of
from streams.model.koordinator import names
from streams.model.pod import Pod, read_pod

MOST_SHAPES = 64

_ONE_GPU = {"spec": {"containers": [{"resources": {"requests": {names.VENDOR_GPUS[0]: "1", "cpu": "1"}}}]}}
_ANY_POD = read_pod(_ONE_GPU | {"metadata": {"name": "any", "namespace": "default"}})


def asks_for_gpus(pod: Pod) -> bool:
    return bool(pod.shape.demand.devices and pod.shape.demand.devices.gpu and not pod.shape.unsupported)


def stranded_gpus(engine: Engine, samples: Sequence[Pod]) -> Iterator[tuple[str, Flaw]]:
    """By node. `samples` are one pod of each shape that asks for GPUs."""
    table = engine.fitter.table
    table.catch_up()
    # Their labels and relations are their own, and would not be those of the next pod of that shape.
    pods = [replace(_ANY_POD, shape=pod.shape) for pod in samples] or [_ANY_POD]
    idle = table.capacity.field(capacity.IDLE_GPUS) * (table.versions > 0)
    for slot in idle.nonzero()[0].tolist():  # A pod with no allocation has some of the GPUs that look idle.
        idle[slot] = min(idle[slot], table.accounts[slot].room.gpu_percent_free // 100)
    usable, best = np.zeros_like(idle), np.zeros_like(idle)
    for index, pod in sorted(enumerate(pods), key=lambda pair: _size(pair[1])):
        is_open = usable < idle
        seats = engine.planner.seats.exactly(pod, engine.planner.seats.at_most(pod.shape) * is_open)
        gpus = _gpus_taken(pod, seats, idle)
        best = np.where(gpus > usable, index, best)
        usable = np.maximum(usable, gpus)
    waiting = _waiting(engine)
    for slot in table.by_name[idle[table.by_name] > 0].tolist():
        account = table.accounts[slot]
        if usable[slot] < idle[slot]:
            pod = pods[best[slot]] if usable[slot] else _nearest(account, pods, engine)
            yield account.row.name, _unusable(account, pod, int(idle[slot]), int(usable[slot]), engine)
        elif flaw := _too_few(account, waiting, int(idle[slot]), engine):
            yield account.row.name, flaw


def _size(pod: Pod) -> tuple[int, int]:
    return Resident(pod, "", ()).gpu_percent(), dict(pod.shape.demand.totals).get("cpu", 0)


def _gpus_taken(pod: Pod, seats: Integers, idle: Integers) -> Integers:
    """A GPU that shares would be put on counts as used."""
    assert pod.shape.demand.devices
    gpu = pod.shape.demand.devices.asks[0]
    if not gpu.number or not gpu.share:
        return idle * (seats > 0)
    return -(-seats * gpu.number // (100 // gpu.share))


def _nearest(account: Account, pods: Sequence[Pod], engine: Engine) -> Pod:
    return min(pods, key=lambda pod: (not engine.placer.admits(pod.shape, account.row.name), _size(pod)))


def _unusable(account: Account, pod: Pod, idle: int, usable: int, engine: Engine) -> Flaw:
    filled, count = account.without(()), 0
    while usable and (grant := engine.placer.grant_in(filled, pod.shape)):
        count += 1
        filled.add(resident_of(replace(pod, uid=f"filler {count}", namespace="those", name="pods"), grant))
    miss = miss_on(filled, pod, "no room", engine.fitter)
    lead = f"No request in the input could use {idle - usable} of its {counted(idle, 'idle GPU')}."
    like = f"After {counted(count, 'new pod')}" if count else "For a pod"
    message = (
        f"{lead} {like} of {describe_demand(pod.shape.demand)}, {miss.message.replace('those/pods', 'the new pods')}."
    )
    return _flaw(account, miss, message, idle - usable)


def _waiting(engine: Engine) -> list[Pod]:
    """One of each shape that waits for room."""
    pods = (entry.pod for entry in engine.state.waiting() if asks_for_gpus(entry.pod))
    by_shape = {pod.shape: pod for pod in reversed([pod for pod in pods if not engine.fitter.objection(pod)])}
    return list(by_shape.values())[::-1][:MOST_SHAPES]


def _too_few(account: Account, waiting: list[Pod], idle: int, engine: Engine) -> Flaw | None:
    """They are of use to smaller pods, but those that wait need more."""
    placer, node = engine.placer, account.row.name
    admitted = [pod for pod in waiting if placer.admits(pod.shape, node)]
    if not admitted or any(placer.grant_in(account, pod.shape) for pod in admitted):
        return None
    empty = account.without(account.residents)
    pod = next((pod for pod in admitted if placer.grant_in(empty, pod.shape) and not placer.place(pod.shape)), None)
    if not pod:
        return None
    miss = miss_on(account, pod, "no room", engine.fitter)
    return _flaw(
        account,
        miss,
        f"No waiting pod can use its {counted(idle, 'idle GPU')}. For {pod.full_name}, {miss.message}.",
        idle,
    )


def _flaw(account: Account, miss: Miss, message: str, gpus: int) -> Flaw:
    named = {name for lack in miss.lacks for name in lack.holders} | {pod.full_name for _, pod in account.fencers()}
    pods = tuple(name for name in holders_of(account.residents.values()) if name in named)
    devices = tuple(f"gpu {gpu.minor}" for gpu in idle_gpus(account.room.devices)) if account.room.devices else ()
    return Flaw(STRANDED, "", pods, devices, message, gpus)
