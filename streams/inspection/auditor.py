"""Follows a cluster, and keeps what was wrong with it and for how long."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from streams.allocation import Engine, pods_among
from streams.inspection.checks import flaws_on
from streams.inspection.flaws import KINDS, Flaw
from streams.inspection.quota_checks import quota_flaws
from streams.inspection.stranded import MOST_SHAPES, asks_for_gpus, stranded_gpus
from streams.inspection.suspect_log import SuspectLog
from streams.model import DeviceRequest, Pod, Shape
from streams.model.instants import SECOND, format_time

_MOST_KNOWN_SHAPES = 4096
_MOST_JOINT_REQUESTS = 32
_A_MOMENT = 60 * SECOND  # a flaw that may pass is no finding if it ends sooner

_Key = tuple[str, str]  # a flaw's kind and subject


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    kind: str
    node: str  # "" if it is about network-attached devices or a quota
    pods: tuple[str, ...]
    devices: tuple[str, ...]
    message: str
    since: str  # when it was first seen
    until: str | None  # None if it lasts to the end


class Auditor:
    def __init__(self, engine: Engine) -> None:
        self.open_counts: Counter[str] = Counter()  # by kind
        self.stranded_gpus = 0
        self.suspects = SuspectLog(engine.state)
        self._engine, self._version = engine, 0
        self._flaws: dict[tuple[str, _Key], tuple[Flaw, int]] = {}  # the open ones and since when, by node and key
        self._past: list[Finding] = []
        self._open: dict[str, set[_Key]] = {}  # by node
        self._shapes: Counter[Shape] = Counter()
        self._samples: dict[Shape, Pod] = {}
        self._joint: list[DeviceRequest] = []

    def follow(self, engine: Engine) -> None:
        """Goes on with an engine that has replaced the last one, as after a change of policy."""
        if engine is not self._engine:
            self._engine, self._version, self.suspects = engine, 0, SuspectLog(engine.state)

    def forget(self, kept: int) -> None:
        """Keeps only the latest of the findings that have passed."""
        del self._past[:-kept]

    def add(self, now: int, changed: Collection[str]) -> None:
        """To be called after each instant, with the keys of the rows that changed."""
        engine, table = self._engine, self._engine.table
        for uid in sorted(pods_among(changed)):
            if pod_info := engine.state.pods.get(uid):
                self._learn(pod_info.pod)
        self.suspects.add(now, changed)
        table.refresh()
        (stale,), self._version = table.changed_since(self._version).nonzero(), table.version
        for node_info in (table.nodes[slot] for slot in stale.tolist()):
            self._update(node_info.name, flaws_on(node_info, engine, self._joint), now)
        # Claims that are for no one node, and that no pod has, are in the ledger under the name "".
        if (nowhere := engine.state.ledger.nodes.get("")) or "" in self._open:
            self._update("", flaws_on(nowhere, engine) if nowhere else (), now)
        if any(key.startswith("node/") for key in changed):
            for node in self._open.keys() - table.slots.keys() - {""}:
                self._update(node, (), now)

    def finish(self, now: int) -> list[Finding]:
        """The findings by kind. Within a kind, those that are still open come first."""
        stranded, time = list(self.stranded(self._engine)), format_time(now)
        self.stranded_gpus = sum(flaw.gpus for _, flaw in stranded)
        findings = self.followed() + [finding_of(node, flaw, time) for node, flaw in stranded]
        findings += (finding_of("", flaw, time) for flaw in quota_flaws(self._engine.state))
        rank = KINDS.index
        return sorted(findings, key=lambda each: (rank(each.kind), bool(each.until), each.node, each.pods))

    def followed(self) -> list[Finding]:
        """Those of the kinds that are looked for at each instant."""
        lasting = (finding_of(node, flaw, format_time(since)) for (node, _), (flaw, since) in self._flaws.items())
        suspects = (finding_of(node, flaw, format_time(since)) for node, flaw, since in self.suspects.flaws())
        return [*dict.fromkeys((*self._past, *lasting)), *suspects]  # Each node that reaches a pool repeats its flaws.

    def stranded(self, engine: Engine) -> Iterator[tuple[str, Flaw]]:
        """`engine` may be in an earlier state."""
        return stranded_gpus(engine, [self._samples[shape] for shape, _ in self._shapes.most_common(MOST_SHAPES)])

    def _learn(self, pod: Pod) -> None:
        is_one_too_many = pod.shape not in self._samples and len(self._samples) >= _MOST_KNOWN_SHAPES
        if is_one_too_many or not asks_for_gpus(pod, self._engine.state.plugins):
            return
        self._shapes[pod.shape] += 1
        self._samples.setdefault(pod.shape, pod)
        if not (request := pod.shape.demand.devices) or not request.gpu:
            return
        is_joint = len(request.joint) > 1 and request.asks[0].whole
        if is_joint and request not in self._joint and len(self._joint) < _MOST_JOINT_REQUESTS:
            self._joint.append(request)
            self._version = 0  # Every node is checked again, against the new request.

    def _update(self, node: str, flaws: Iterable[Flaw], now: int) -> None:
        before, present = self._open.pop(node, set()), {(flaw.kind, flaw.subject): flaw for flaw in flaws}
        for key in before - present.keys():
            flaw, since = self._flaws.pop((node, key))
            if not flaw.may_pass or now - since >= _A_MOMENT:
                self._past.append(replace(finding_of(node, flaw, format_time(since)), until=format_time(now)))
        for key, flaw in present.items():
            self._flaws[node, key] = flaw, self._flaws.get((node, key), (flaw, now))[1]
        self.open_counts.subtract(kind for kind, _ in before)
        self.open_counts.update(kind for kind, _ in present)
        if present:
            self._open[node] = set(present)


def finding_of(node: str, flaw: Flaw, since: str) -> Finding:
    node = node if flaw.is_local else ""
    return Finding(
        kind=flaw.kind, node=node, pods=flaw.pods, devices=flaw.devices, message=flaw.message, since=since, until=None
    )
