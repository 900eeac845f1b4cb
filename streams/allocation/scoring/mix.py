"""Learns the mix of sizes that pods ask for. It is stored with the state, so a restored engine packs the same."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import orjson

from streams.allocation.scoring.size import Size, size_of
from streams.allocation.scoring.tiling import HostSize, host_samples
from streams.model import Shape
from streams.model.device_plugins import DevicePlugins
from streams.model.selectors import Requirement, Selector

SAMPLES = 15
ANY_NODE: tuple[Selector, ...] = ((),)

_POD_WEIGHT = 64
_KEPT_PERCENT = 60  # each revision keeps this much of each weight, so old pods fade
_MOST_PROFILES = 512
_LONGEST_PROFILE = 2048  # characters; a profile is the key of a stored row, and each sample repeats it
_LEAST_INTERVAL = 256
_EARLY_GROWTH = 7


class PodProfile(NamedTuple):
    """A size and the nodes that it may use. `to_text` is stored, so the fields here and in Size keep their order."""

    size: Size
    terms: tuple[Selector, ...]  # the pod may run on a node that matches any of these

    def to_text(self) -> str:
        return orjson.dumps(self, default=tuple).decode()

    @staticmethod
    def from_text(saved: str) -> "PodProfile":
        size, terms = orjson.loads(saved)
        read = (tuple(Requirement(key, operator, tuple(values)) for key, operator, values in term) for term in terms)
        return PodProfile(Size(*size), tuple(read))


class Mix(NamedTuple):
    """The summary of past demand that scoring uses until the next revision."""

    samples: tuple[PodProfile, ...] = ()  # each stands for an equal part of the GPU demand
    shares: tuple[tuple[int, int], ...] = ()  # each request for a part of a GPU: its per cent and its weight
    multi_gpu_permille: int = 0  # how much of the GPU demand comes from pods with several GPUs
    gpu_memory: int = 0  # the most common GPU's memory, to turn a request in bytes into a share
    scale: int = 0  # the number of pods seen or of GPUs in the cluster, whichever is smaller
    host_samples: tuple[HostSize, ...] = ()  # the common sizes of pods without GPUs, if some node has no GPUs


class MixLearner:
    """Counts the pods that arrive. Counts do not depend on order, so neither does the mix within one instant."""

    def __init__(self, plugins: DevicePlugins) -> None:
        self.mix, self.plugins = Mix(), plugins
        self.weights: dict[str, int] = {}  # by profile, as text
        self.seen = 0  # the number of GPU pods counted
        self.revise_at = 1
        # The same three for pods without GPUs. They are revised apart, so that they never change a GPU pod's place.
        self.host_weights: dict[str, int] = {}
        self.hosts_seen, self.revise_hosts_at = 0, 1

    def count(self, shape: Shape) -> str | None:
        if profile := _profile_of(shape, self.plugins):
            self.weights[profile] = self.weights.get(profile, 0) + _POD_WEIGHT
            self.seen += 1
        return profile

    def count_without_gpus(self, shape: Shape) -> str | None:
        if (size := size_of(shape.demand, self.plugins)).gpus or not size.cpu:
            return None
        key = HostSize(size.cpu, size.memory).to_text()
        self.host_weights[key] = self.host_weights.get(key, 0) + _POD_WEIGHT
        self.hosts_seen += 1
        return key

    @property
    def due(self) -> bool:
        return self.seen >= self.revise_at

    @property
    def hosts_due(self) -> bool:
        return self.hosts_seen >= self.revise_hosts_at

    def revise(self, nodes: int, gpus: int, gpu_memory: int) -> None:
        """Computes a new mix. This empties the score caches, so a larger cluster does it less often."""
        weights = [(PodProfile.from_text(profile), weight) for profile, weight in self.weights.items()]
        self.mix = _mix_of(weights, gpu_memory)._replace(scale=min(self.seen, gpus), host_samples=self.mix.host_samples)
        self.revise_at = _next_revision(self.seen, nodes)
        heaviest = heapq.nsmallest(_MOST_PROFILES, weights, key=lambda each: (-each[1] * each[0].size.gpus, each[0]))
        self.weights = _faded((profile.to_text(), weight) for profile, weight in heaviest)

    def revise_hosts(self, nodes: int, has_node_without_gpus: bool) -> None:
        weights = {HostSize.from_text(size): weight for size, weight in self.host_weights.items()}
        samples = host_samples(weights, SAMPLES) if has_node_without_gpus else ()
        if samples != self.mix.host_samples:  # A new mix empties the score caches.
            self.mix = self.mix._replace(host_samples=samples)
        self.revise_hosts_at = _next_revision(self.hosts_seen, nodes)
        heaviest = sorted(weights, key=lambda size: (-weights[size] * size.cpu, size))
        self.host_weights = _faded((size.to_text(), weights[size]) for size in heaviest)


def _next_revision(seen: int, nodes: int) -> int:
    return seen + min(_EARLY_GROWTH * seen, max(_LEAST_INTERVAL, 2 * nodes))


def _faded(heaviest_first: Iterable[tuple[str, int]]) -> dict[str, int]:
    faded = ((key, weight * _KEPT_PERCENT // 100) for key, weight in islice(heaviest_first, _MOST_PROFILES))
    return {key: weight for key, weight in faded if weight}


@lru_cache(maxsize=4096)
def _profile_of(shape: Shape, plugins: DevicePlugins) -> str | None:
    size, rules = size_of(shape.demand, plugins), shape.rules
    if not size.gpus:
        return None
    terms = ANY_NODE if rules.required is None else rules.required
    profile = PodProfile(size, tuple(rules.selector + term for term in terms)).to_text()
    return profile if len(profile) <= _LONGEST_PROFILE else PodProfile(size, ANY_NODE).to_text()


def _mix_of(weights: Iterable[tuple[PodProfile, int]], gpu_memory: int) -> Mix:
    by_size = defaultdict[Size, list[tuple[PodProfile, int]]](list)
    for profile, weight in weights:
        by_size[profile.size].append((profile, weight))
    totals = {size: sum(weight for _, weight in alike) for size, alike in by_size.items()}
    percents = {size: size.gpus * size.share_of(gpu_memory) for size in by_size}
    total = sum(weight * percents[size] for size, weight in totals.items())

    def needs_per_gpu(size: Size) -> tuple[object, ...]:
        return Fraction(size.nic_percent, percents[size]), Fraction(size.cpu, percents[size]), size

    # Samples are spaced evenly through the demand, from the least NIC and CPU for each GPU to the most.
    samples: list[PodProfile] = []
    passed = 0
    for size in sorted(by_size, key=needs_per_gpu):
        for profile, weight in sorted(by_size[size], key=lambda each: each[0].terms):
            passed += weight * percents[size]
            samples += [profile] * ((2 * SAMPLES * passed + total) // (2 * total) - len(samples))
    shares: Counter[int] = Counter()
    for size, weight in totals.items():
        if (share := size.share_of(gpu_memory)) < 100:
            shares[share] += weight * size.gpus
    multi_gpu = sum(weight * percents[size] for size, weight in totals.items() if size.whole_gpus > 1)
    return Mix(tuple(samples), tuple(sorted(shares.items())), 1000 * multi_gpu // max(1, total), gpu_memory)
