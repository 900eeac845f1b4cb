"""Proposes ways in which a pod could ask for less. `remedies` tries each of them on the engine."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import orjson

from streams.allocation import Cause, PodPlacer, untolerated
from streams.inspection.misses import FITS, nodes_by_cause
from streams.inspection.words import describe_demand
from streams.model import Invalid, Pod
from streams.model.device import GPU
from streams.model.dra.extended import EXTENDED
from streams.model.dra.requests import ClaimAsk, ClaimSpec
from streams.model.fields import dig, texts
from streams.model.koordinator import names
from streams.model.koordinator.device_request import read_device_request
from streams.model.node_rules import Toleration
from streams.model.quantity import format_amount
from streams.model.resources import Totals

MOST_SIZES = 8
MOST_TAINTS = 8


class Relaxation(NamedTuple):
    advice: str
    change: dict[str, Any]
    apply: Callable[[Pod], Pod]


def fewer_demands(pod: Pod, pod_placer: PodPlacer) -> Iterator[Relaxation]:
    """Variants of the pod that each drop one constraint."""

    def dropping(demand: str, apply: Callable[[Pod], Pod]) -> Relaxation:
        return Relaxation(f"Drop its {demand}", {"drop": demand}, apply)

    def without(relation: str) -> Callable[[Pod], Pod]:
        emptied: dict[str, Any] = {relation: ()}
        return lambda each: replace(each, relations=each.relations and each.relations._replace(**emptied))

    yield _without_selector(pod, pod_placer.table.pool_label)
    yield dropping("nodeAffinity", lambda each: _with_rules(each, required=None))
    yield dropping("podAffinity", without("affinity"))
    yield dropping("podAntiAffinity", without("anti_affinity"))
    yield dropping("topologySpreadConstraints", without("spread"))
    yield dropping("volume claims", lambda each: replace(each, mounts=()))
    yield dropping("hostPort", lambda each: _with_demand(each, ports=()))
    yield dropping("SamePCIe scope", lambda each: _with_request(each, same_pcie=False))
    yield dropping("gpu-partition-spec", lambda each: _with_request(each, partition=None))
    yield dropping("requiredTopologyScope", lambda each: _with_asks(each, scope=""))
    yield dropping("device selector", lambda each: _with_asks(each, selector=()))
    yield from _tolerations(pod, pod_placer)


def _without_selector(pod: Pod, pool_label: str | None) -> Relaxation:
    """It stays in its pool, since the other pools may be in partitions that this engine does not see."""

    def apply(each: Pod) -> Pod:
        return _with_rules(each, selector=tuple(one for one in each.shape.rules.selector if one.key == pool_label))

    if apply(pod).shape.rules.selector:
        change = {"drop": "nodeSelector", "keep": pool_label}
        return Relaxation(f"Drop all but {pool_label} from its nodeSelector", change, apply)
    return Relaxation("Drop its nodeSelector", {"drop": "nodeSelector"}, apply)


def _tolerations(pod: Pod, pod_placer: PodPlacer) -> Iterator[Relaxation]:
    """One variant for each taint key or node condition. Those that are the first cause on some node come first."""
    keys: dict[Cause, set[str]] = {}
    advice = {"cordoned": "Uncordon the node", "not ready": "Bring back the node that is not ready"}
    for taint in (taint for taints in pod_placer.table.by_taints for taint in pod.shape.rules.untolerated(taints)):
        if taint.is_hard:
            keys.setdefault(untolerated(taint), set()).add(taint.key)

    def tolerating(added: list[str]) -> Callable[[Pod], Pod]:
        more = tuple(Toleration(key, None, "") for key in added)
        return lambda each: _with_rules(each, tolerations=each.shape.rules.tolerations + more)

    rejected = pod_placer.shapes.match(pod.shape).rejected
    for cause in sorted(keys, key=lambda cause: (cause not in rejected, cause))[:MOST_TAINTS]:
        listed = sorted(keys[cause])
        yield Relaxation(advice.get(cause, f"Tolerate the taint {listed[0]}"), {"tolerate": listed}, tolerating(listed))


def less_of_the_host(pod: Pod, pod_placer: PodPlacer) -> Iterator[Relaxation]:
    """Lowers CPU, memory and the like to what is free on the best node that fits the rest of the request."""
    totals = pod.shape.demand.totals
    host = {name: amount for name, amount in totals if name != "pods" and name not in names.TYPE_OF_RESOURCE}
    claims = tuple(each for each in pod.shape.demand.claims if each.name != EXTENDED or not _is_in(each, host))
    stripped = _with_demand(pod, totals=tuple(pair for pair in totals if pair[0] not in host), claims=claims)
    if not host or (nodes := nodes_by_cause(stripped, pod_placer).get(FITS)) is None:
        return
    free = {name: pod_placer.table.free.amounts(name) for name in host}
    parts = np.minimum.reduce([np.minimum(free[name], amount) / amount for name, amount in host.items()]) * nodes
    slot = pod_placer.table.by_name[parts[pod_placer.table.by_name].argmax()]
    if 0 < parts[slot] < 1:
        lowered = {name: int(free[name][slot]) for name, amount in host.items() if free[name][slot] < amount}
        spelled = " and ".join(f"{name} {format_amount(name, amount)}" for name, amount in lowered.items())
        yield _resized(pod, tuple((dict(totals) | lowered).items()), f"Ask for {spelled}")


def _is_in(claim: ClaimAsk, resources: dict[str, int]) -> bool:
    return all(each.resource in resources for each in claim.spec.choices())


def less_of_the_gpus(pod: Pod, pod_placer: PodPlacer) -> Iterator[Relaxation]:
    """Lowers the GPUs to what some node has free: first alone, then with the other requests cut in proportion."""
    demand = pod.shape.demand
    if not (gpu := demand.devices and demand.devices.gpu) or not gpu.number:
        return
    slots, (on_each_gpu, asked) = pod_placer.shapes.match(pod.shape).slots, pod_placer.table.free.on_each_gpu(gpu)
    free, idle = on_each_gpu[:, slots], pod_placer.table.free.gpu_counts()[0][slots]
    if gpu.number > 1:
        most = int(np.maximum((free >= asked).sum(axis=0), idle).max(initial=0))
        parts = [Fraction(count, gpu.number) for count in range(min(most, gpu.number - 1), 0, -1)]
    else:
        parts = [Fraction(each, asked) for each in np.unique(free)[::-1].tolist() if 0 < each < asked and not gpu.whole]
    for part in parts[:MOST_SIZES]:
        for all_of_it in (False, True) if gpu.number > 1 else (False,):
            totals = tuple((name, _cut(name, amount, part, all_of_it)) for name, amount in demand.totals)
            try:
                yield _resized(pod, totals, "")
            except Invalid:
                continue


def _cut(name: str, amount: int, part: Fraction, all_of_it: bool) -> int:
    device_type = names.TYPE_OF_RESOURCE.get(name)
    if device_type == GPU or (all_of_it and not device_type):
        return ceil(amount * part)
    return 100 * ceil(amount * part / 100) if all_of_it and amount > 100 else amount


def _resized(pod: Pod, totals: Totals, advice: str) -> Relaxation:
    annotations = texts(dig(orjson.loads(pod.source), "metadata", "annotations"), "annotations")
    claims = tuple(_serving(each, dict(totals)) for each in pod.shape.demand.claims)
    smaller = _with_demand(pod, totals=totals, devices=read_device_request(totals, annotations), claims=claims)
    changed = {
        name: format_amount(name, amount) for name, amount in totals if (name, amount) not in pod.shape.demand.totals
    }
    advice = advice or f"Ask for {describe_demand(smaller.shape.demand)}"
    return Relaxation(
        advice,
        {"requests": changed},
        lambda each: replace(each, shape=smaller.shape) if each.shape == pod.shape else each,
    )


def _serving(claim: ClaimAsk, totals: dict[str, int]) -> ClaimAsk:
    """The claim that stands for extended resources must follow their totals."""
    if claim.name != EXTENDED:
        return claim
    choices = {each.resource: each._replace(number=totals[each.resource]) for each in claim.spec.choices()}
    return claim._replace(spec=ClaimSpec(tuple((each,) for each in choices.values())))


def _with_rules(pod: Pod, **changes: Any) -> Pod:
    return replace(pod, shape=pod.shape._replace(rules=pod.shape.rules._replace(**changes)))


def _with_demand(pod: Pod, **changes: Any) -> Pod:
    return replace(pod, shape=pod.shape._replace(demand=pod.shape.demand._replace(**changes)))


def _with_request(pod: Pod, **changes: Any) -> Pod:
    request = pod.shape.demand.devices
    return _with_demand(pod, devices=request._replace(**changes)) if request else pod


def _with_asks(pod: Pod, **changes: Any) -> Pod:
    request = pod.shape.demand.devices
    return _with_request(pod, asks=tuple(ask._replace(**changes) for ask in request.asks)) if request else pod
