"""The nodes that a selector picks, and what it means to have a given number of them."""

from collections import Counter
from collections.abc import Hashable
from math import isclose

from connectors.kubernetes.slices import SLICE
from streams.model.device import GPU
from streams.model.fields import dig
from streams.model.koordinator.device import read_device
from streams.model.koordinator.names import VENDOR_GPUS
from streams.replay.resizing.census import HOSTNAME, Machine, NodeCensus, is_passing
from streams.replay.resizing.copies import MOST_COPIES
from streams.replay.resizing.resized import Resized

_MODEL_LABELS = "gpu.product", "gpu-model", "gpu.product-name", "accelerator", "instance-type"  # how their keys end
_HOST_RESOURCES = "cpu", "memory"
_ALIKE_WITHIN = 0.03  # nodes of one model report a little more or less memory


class Fleet:
    """Every node of the fleet is there all through the log, since a count would mean nothing otherwise."""

    def __init__(self, census: NodeCensus, selector: str) -> None:
        self._census, self.matched = census, census.matching(selector)
        self.kinds = sorted(_by_kind(self.matched), key=lambda kind: (_size(kind[0]), len(kind)), reverse=True)
        # A node that someone has set aside with a taint must not stand for its kind.
        usual = Counter(map(_taints, self.kinds[0]))
        self.original = min(self.kinds[0], key=lambda each: (_flaws(each), -usual[_taints(each)], len(_taints(each))))
        ours = _taints(self.original)
        self.otherwise_tainted = [each.name for each in self.matched if _taints(each) != ours]
        # The largest nodes are kept longest, and of those the ones with the most pods to move.
        by_kind = (sorted(kind, key=lambda x: (-x.first_seen_bound, _taints(x) != ours)) for kind in self.kinds)
        self.lasting = [each for kind in by_kind for each in kind if each.is_lasting and each.was_in_service]
        self.most = len(self.lasting) + MOST_COPIES
        self._twins = {each.name for each in self.kinds[0] if _is_twin(each, self.original)}

    def of_size(self, number: int) -> Resized:
        kept = {each.name for each in self.lasting[:number]}
        removed = (each.name for each in self.matched if each.name not in kept)
        return Resized(self._census, {self.original.name: number - len(kept)}, removed)

    def labels_that_differ(self) -> list[str]:
        """The keys of the labels that some node has and a copy would not."""
        ours = self.original.shared_labels.items()
        return sorted({key for each in self.matched for key, _ in each.shared_labels.items() - ours} - {HOSTNAME})

    def like_one_more(self, cluster: Resized) -> set[str]:
        """The nodes that are, while no pod uses them, just what one more node would be.

        There are none while a node of the log is left out, since a pod may need that very node.
        """
        if any(each.name in cluster.removed for each in self.lasting):
            return set()
        return cluster.copies.keys() | (self._twins - cluster.removed)


def _flaws(machine: Machine) -> tuple[bool, ...]:
    return bool(machine.error), machine.has_failed_devices, not machine.was_in_service, not machine.is_lasting


def _taints(machine: Machine) -> frozenset[Hashable]:
    return frozenset(each for each in machine.node.taints if each.is_hard and not is_passing(each.key))


def _is_twin(one: Machine, original: Machine) -> bool:
    is_plain = one.is_steady and not (one.first_seen_bound or any(_flaws(one)))
    return is_plain and (one.shared_labels, one.node.taints) == (original.shared_labels, original.node.taints)


def _by_kind(machines: list[Machine]) -> list[list[Machine]]:
    by_devices: dict[Hashable, list[list[Machine]]] = {}
    for machine in machines:
        kinds = by_devices.setdefault(_devices(machine), [])
        if kind := next((kind for kind in kinds if _have_like_hosts(kind[0], machine)), None):
            kind.append(machine)
        else:
            kinds.append([machine])
    return [kind for kinds in by_devices.values() for kind in kinds]


def _have_like_hosts(one: Machine, other: Machine) -> bool:
    ours, theirs = one.node.capacity(), other.node.capacity()
    return all(isclose(ours.get(name, 0), theirs.get(name, 0), rel_tol=_ALIKE_WITHIN) for name in _HOST_RESOURCES)


def _devices(machine: Machine) -> Hashable:
    """Failed devices count too, so that a node with one is not taken for another kind."""
    extended = frozenset(each for each in machine.node.capacity().items() if "/" in each[0] and each[1])
    models = frozenset(each for each in machine.node.labels.items() if each[0].endswith(_MODEL_LABELS))
    return extended, models, _listed_devices(machine)


def _listed_devices(machine: Machine) -> tuple[int, int]:
    """How many GPUs its Device lists, and how many devices it has in all there and in slices."""
    device = machine.parts.get(("Device", machine.name))
    infos = read_device(device.item).infos if device else ()
    in_slices = (dig(each.item, "spec", "devices") for (kind, _), each in machine.parts.items() if kind == SLICE)
    number = sum(len(devices) for devices in in_slices if isinstance(devices, list))
    return sum(each.type == GPU for each in infos), len(infos) + number


def _size(machine: Machine) -> tuple[int, ...]:
    capacity, (gpus, devices) = machine.node.capacity(), _listed_devices(machine)
    whole = sum(amount for name, amount in capacity.items() if name in VENDOR_GPUS)
    return not machine.error, max(gpus, whole), devices, *(capacity.get(name, 0) for name in _HOST_RESOURCES)
