"""The nodes that come nearest to taking a pod."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streams.allocation import capacity, causes
from streams.allocation.account import Account, Resident
from streams.allocation.capacity import Mask
from streams.allocation.fitter import Fitter
from streams.inspection.explanation import Miss
from streams.inspection.shortages import shortages
from streams.inspection.words import holders_of, some
from streams.model.device import GPU
from streams.model.koordinator import names
from streams.model.node import Taint
from streams.model.pod import Pod
from streams.model.pools import DEFAULT_POOL, pool_asked, pool_in
from streams.model.selectors import NODE_NAME_LABEL, Selector

FITS = ""  # in place of a cause

_NEAREST, _MOST_MISSES = 3, 5  # Those after the nearest each show another cause.
_BARRED = 0.5  # what a label, taint or relation counts for, where a whole request that is lacking counts 1
_TOO_SMALL = 1000


def nodes_by_cause(pod: Pod, fitter: Fitter) -> dict[str, Mask]:
    """Every node under its first cause, or under FITS. For a pod that has no objection."""
    limits, table = fitter.limits(pod), fitter.table
    found: dict[str, Mask] = {}
    for cause, nodes in fitter.placer.refusals(
        pod.shape, None, [*(limits.refused if limits else ()), (FITS, ~table.mask(()))]
    ):
        if nodes.any():
            found[cause] = found[cause] | nodes if cause in found else nodes
    return found


def nearest_misses(pod: Pod, fitter: Fitter) -> tuple[Miss, ...]:
    table, refused = fitter.table, nodes_by_cause(pod, fitter)
    if not refused.keys() - {FITS}:
        return ()
    distances, cause_of = _distances(pod, fitter), dict[int, str]()
    for cause, nodes in refused.items():
        cause_of |= dict.fromkeys(nodes.nonzero()[0].tolist(), cause)
    chosen: list[int] = []
    for slot in table.by_name[np.argsort(distances[table.by_name], kind="stable")].tolist():
        is_new = all(cause_of[slot] != cause_of[each] for each in chosen)
        if len(chosen) == _MOST_MISSES or (chosen and distances[slot] >= _TOO_SMALL):
            break
        if cause_of[slot] != FITS and (is_new or len(chosen) < _NEAREST):
            chosen.append(slot)
    return tuple(miss_on(table.accounts[slot], pod, cause_of[slot], fitter) for slot in chosen)


def miss_on(account: Account, pod: Pod, cause: str, fitter: Fitter) -> Miss:
    """All that is in the way there, and not only the first cause."""
    short = shortages(account, pod.shape.demand)
    barriers = list(dict.fromkeys(_barriers(account, pod, fitter)))
    words = "; it ".join([*barriers, *(words for words, _ in short)]) or f"is refused: {cause}"
    message = f"{account.row.name} {'has room, but ' if barriers and not short else ''}{words}"
    return Miss(account.row.name, cause, message, tuple(lack for _, lack in short if lack))


def _distances(pod: Pod, fitter: Fitter) -> NDArray[np.float64]:
    """By slot: the sum, over what the pod asks for, of the part that is lacking."""
    demand, table, limits = pod.shape.demand, fitter.table, fitter.limits(pod)
    found = np.where(fitter.placer.admission(pod.shape).admits, 0.0, _BARRED)
    if limits and limits.allowed is not None:
        found += _BARRED * ~limits.allowed
    of_gpus = np.zeros(len(found))
    for (name, _), (free, asked) in zip(demand.totals, fitter.placer.totals_free(demand), strict=True):
        lacking = 1 - np.minimum(free, asked) / asked
        if names.TYPE_OF_RESOURCE.get(name) == GPU:
            of_gpus = np.maximum(of_gpus, lacking)
        else:
            found += lacking / 2  # GPUs are the harder to come by.
    if gpu := demand.devices and demand.devices.gpu:
        nodes, number = table.capacity.of(np.arange(len(found))), gpu.number or 1
        free, asked = (nodes[capacity.SHARES], gpu.share) if gpu.share else (nodes[capacity.BYTES], gpu.memory)
        emptiest = np.sort(free.clip(0, asked), axis=0)[-number:]
        has_units = nodes[capacity.HEALTHY_GPUS] > 0
        of_gpus = np.maximum(of_gpus, has_units * (1 - (emptiest / asked).sum(axis=0) / number))
        installed = nodes[capacity.GPU_TOTAL] / (100 * min(number, 2**15))
        found += _TOO_SMALL * (2 - installed) * (installed < 1)  # Of these, the largest is the nearest.
    return found + of_gpus


def _barriers(account: Account, pod: Pod, fitter: Fitter) -> Iterator[str]:
    """What keeps the pod off the node, whatever room it has."""
    node, rules, slot = account.row.node, pod.shape.rules, fitter.table.slots[account.row.name]
    assert node
    if node.fault:
        yield f"cannot be read ({node.fault})"
        return
    labels = node.labels | {NODE_NAME_LABEL: account.row.name}
    yield from _unmet(rules.selector, labels, "nodeSelector")
    if rules.required is not None:
        terms = (list(_unmet(term, labels, "node affinity")) for term in rules.required)
        yield from min(terms, key=len, default=["matches no term of the pod's node affinity, which has none"])
    label = fitter.table.pool_label
    if (pool := pool_in(labels, label)) != DEFAULT_POOL == pool_asked(rules, label):
        yield f"is in the pool {pool}, which takes only pods with {label}={pool} in their nodeSelector"
    yield from _unmet(rules.isolation, labels, "isolation label")
    for taint in node.taints:
        if taint.effect != "PreferNoSchedule" and not any(each.tolerates(taint) for each in rules.tolerations):
            yield _tainted(taint)
    limits = fitter.limits(pod)
    for cause in dict.fromkeys(cause for cause, nodes in (limits.refused if limits else ()) if nodes[slot]):
        culprits = holders_of(blockers(pod, cause, slot, fitter))
        yield f"is ruled out: {cause}" + (f" ({some(culprits)})" if culprits else "")


def _unmet(selector: Selector, labels: dict[str, str], owner: str) -> Iterator[str]:
    for each in selector:
        if not each.accepts(value := labels.get(each.key)):
            has = f"no label {each.key}" if value is None else f"{each.key}={value}"
            values = ",".join(each.values)
            wanted = values if each.operator == "In" else f"{each.operator} {values}".strip()
            yield f"has {has}, where the pod's {owner} needs {wanted}"


def _tainted(taint: Taint) -> str:
    cause = causes.untolerated(taint)
    spelled = f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"
    return f"has the taint {spelled}, which the pod does not tolerate" if taint.key in cause else f"is {cause}"


def blockers(pod: Pod, cause: str, slot: int, fitter: Fitter) -> list[Resident]:
    """The pods, on whatever node, that have its claim, or that an anti-affinity in the node's domain is about."""
    neighbours, table, residents = fitter.neighbours, fitter.table, fitter.state.ledger.residents
    if cause == causes.REPELLED:
        terms = (term for term in neighbours.terms_about(pod) if not term.weight)
        found = [(term.key, residents[owner.uid]) for term in terms for owner in neighbours.owners(term)]
    elif cause == causes.POD_ANTI_AFFINITY and pod.relations:
        pairs = ((term, each) for term in pod.relations.anti_affinity for each in residents.values())
        found = [(term.key, each) for term, each in pairs if neighbours.is_in(term.pods, each.pod)]
    elif cause == causes.CLAIM_IN_USE:
        claims = {mount.claim for mount in pod.mounts}
        near = (each for each in residents.values() if each.pod.namespace == pod.namespace)
        return [each for each in near if any(mount.claim in claims for mount in each.pod.mounts)]
    else:
        return []

    def is_near(key: str, node: str) -> bool:
        domains = table.domains(key).of_slot
        return node in table.slots and bool(domains[slot] and domains[slot] == domains[table.slots[node]])

    return [each for key, each in found if is_near(key, each.node)]
