"""Measures how long the pods of a run waited. It reads only the engine's state, so it suits recorded runs too."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from streams.allocation import Engine, State, pods_among
from streams.inspection.claimed import all_asks
from streams.inspection.words import counted
from streams.model import Pod
from streams.model.device import GPU
from streams.model.device_plugins import DevicePlugins

_ALL_GPUS = 2**31, "all GPUs of a node"


@dataclass(slots=True)
class PodWait:
    size: tuple[int, str]  # a sort key, and the size in words
    uid: str  # of the first pod, if it was evicted and replaced
    name: str
    is_in_gang: bool
    length: int = 0
    since: int | None = None  # when its current wait began
    started: bool = False

    def until(self, now: int) -> int:
        return self.length + (0 if self.since is None else now - self.since)


class Scorecard:
    def __init__(self, plugins: DevicePlugins, counts_bound: bool) -> None:
        """With `counts_bound`, a device pod that is first seen bound counts as one that started at once."""
        self._plugins, self._counts_bound = plugins, counts_bound
        self.alignment: Counter[str] = Counter()
        self.waits: list[PodWait] = []
        self._living: dict[str, PodWait | None] = {}  # by UID; None if it was first seen bound
        self._placed: set[str] = set()
        self._by_name: dict[str, PodWait | None] = {}

    def add(self, engine: Engine, now: int, changed: Collection[str]) -> list[PodWait]:
        """Returns the waits that may have begun or ended."""
        state, touched = engine.state, []
        for uid in sorted(
            pods_among(changed), key=lambda uid: (uid in state.pods, uid)
        ):  # A victim is handled before its replacement.
            info, resident = state.pods.get(uid), state.ledger.residents.get(uid)
            if wait := self._living.get(uid):
                touched.append(wait)
                is_waiting = bool(info and not (resident or info.pod.gated or info.pod.terminating))
                wait.length = wait.until(now)
                wait.since, wait.started = now if is_waiting else None, wait.started or bool(resident)
                if info and info.pod.claims:  # Its claims may be seen only after the pod.
                    wait.size = _size_with_claims(info.pod, state) or wait.size
            # A claim's allocation may likewise be seen only after the Binding.
            if resident and uid not in self._placed and (resident.claims or not resident.pod.claim_refs):
                self._placed.add(uid)
                if level := state.ledger.nodes[resident.node].alignment_name(resident):
                    self.alignment[level] += 1
            if not info:
                self._living.pop(uid, None)
                self._placed.discard(uid)
        return touched

    def note_sightings(self, pods: Iterable[Pod], replacements: Collection[str]) -> None:
        """Call this before `add`, since a pod may arrive and start within one instant."""
        for pod in pods:
            if pod.uid not in self._living:
                self._arrive(pod, pod.uid in replacements)
            if pod.node:
                self.note_start(pod.uid)

    def note_start(self, uid: str) -> None:
        if wait := self._living.get(uid):
            wait.started = True

    def waits_by_size(self, end: int) -> dict[str, list[tuple[int, bool]]]:
        """Each pod's wait, and whether it started. A pod that still waits is counted up to the end of the run."""
        found = defaultdict(list)
        for wait in sorted(self.waits, key=lambda wait: wait.size):
            found[wait.size[1]].append((wait.until(end), wait.started))
        return found

    def _arrive(self, pod: Pod, is_replacement: bool) -> None:
        """A replacement's wait adds to that of the pod which it replaces."""
        wait = self._by_name.get(pod.full_name) if is_replacement else None
        has_devices = self._counts_bound and (pod.claim_refs or self._plugins.asks_for_devices(pod.shape.demand))
        if not wait and (not pod.node or has_devices):
            self.waits.append(wait := PodWait(_size(pod, self._plugins), pod.uid, pod.full_name, bool(pod.gang)))
        self._living[pod.uid] = self._by_name[pod.full_name] = wait


def _size(pod: Pod, plugins: DevicePlugins) -> tuple[int, str]:
    if gpu := pod.shape.demand.gpu:
        number, is_shared = gpu.number or 1, not gpu.whole
    else:
        number, part = divmod(plugins.percent_asked(pod.shape.demand.totals), 100)
        is_shared = part > 0
    return _size_class(number, is_shared)


def _size_with_claims(pod: Pod, state: State) -> tuple[int, str] | None:
    """It goes by the first choices, so that a pod has one size whatever a scheduler gives it. None for no GPUs."""
    firsts = (request[0] for claim in all_asks(pod, state.objects) or () for request in claim.spec.requests)
    if not (gpus := [each for each in firsts if each.type == GPU and not each.admin]):
        return None
    if any(each.number is None for each in gpus):
        return _ALL_GPUS
    return _size_class(sum(each.number or 0 for each in gpus), any(each.percent < 100 for each in gpus))


def _size_class(number: int, is_shared: bool) -> tuple[int, str]:
    if is_shared:
        return 0, "shared GPU"
    return (number, counted(number, "GPU")) if number else (-1, "no GPU")
