"""How many cards are behind the resources of NVIDIA's device plugin, by the labels of NVIDIA and of GKE."""

import re
from collections.abc import Mapping
from fractions import Fraction
from math import ceil
from typing import NamedTuple

GPU, SHARED = "nvidia.com/gpu", ".shared"
MODEL_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator")

_COUNT = "nvidia.com/gpu.count"
_MIG_STRATEGY = "nvidia.com/mig.strategy"
_GKE_PROFILE = "cloud.google.com/gke-gpu-partition-size"
_GKE_REPLICAS = "cloud.google.com/gke-max-shared-clients-per-gpu"
LABELS = (*MODEL_LABELS, _MIG_STRATEGY, _GKE_PROFILE, _GKE_REPLICAS)  # we read these, and those of `is_a_count`
_PROFILE = re.compile(r"([1-7])g\.([0-9]{1,4})gb")
_CARD_MEMORY = re.compile(r"([0-9]{1,4})GB")
_DECORATION = re.compile(r"-(MIG-.*|SHARED)$")
_SLICES = 7
_CARDS_OF_FOUR_SLICES = re.compile(r"A30\b|RTX-PRO-6000")


class _Profile(NamedTuple):
    """The size of a MIG instance."""

    slices: int
    gigabytes: int


def is_ours(resource: str) -> bool:
    return resource.removesuffix(SHARED) == GPU or resource.startswith("nvidia.com/mig-")


def is_a_count(label: str) -> bool:
    return label.endswith((".count", ".replicas"))


def plain_model(product: str) -> str:
    """The label gains a suffix on a node whose cards are divided."""
    return _DECORATION.sub("", product)


def usual_part(resource: str) -> Fraction:
    """The part of a card that one unit is on most nodes, as far as the name tells."""
    profile = _profile_in(resource)
    return Fraction(profile.slices, _SLICES) if profile else Fraction(1)


def parts_of_a_card(capacity: Mapping[str, int], labels: Mapping[str, str]) -> dict[str, Fraction]:
    """What one unit of each resource is. `capacity` has only this plugin's resources, and no zeros."""
    product = labels.get(MODEL_LABELS[0], "")
    of_node = _profile_in(product) or _profile_in(labels.get(_GKE_PROFILE, ""))
    profiles = {name: profile for name in capacity if (profile := _profile_in(name) or of_node)}
    replicas = {name: _replicas(name, capacity, labels) for name in capacity}
    parts = {name: Fraction(1, replicas[name]) for name in capacity}
    if not profiles:
        return parts
    instances = {name: capacity[name] * parts[name] for name in profiles}
    whole_cards = sum(capacity[name] * parts[name] for name in capacity.keys() - profiles.keys())
    # Only under the mixed strategy does the label count cards, and it counts those without MIG too.
    counted = number_in(labels, _COUNT) - whole_cards if labels.get(_MIG_STRATEGY) == "mixed" else 0
    cards = counted if counted > 0 else _fewest_cards([(profiles[name], instances[name]) for name in profiles], product)
    slices = sum(instances[name] * profiles[name].slices for name in profiles)
    return parts | {name: parts[name] * profile.slices * cards / slices for name, profile in profiles.items()}


def number_in(labels: Mapping[str, str], key: str) -> int:
    """0 if the label is missing, or is no number."""
    value = labels.get(key, "")
    return int(value) if re.fullmatch("[0-9]{1,6}", value) else 0


def _replicas(resource: str, capacity: Mapping[str, int], labels: Mapping[str, str]) -> int:
    """How many times the plugin lists each card or instance, under time-slicing or MPS."""
    if resource + SHARED in capacity:
        return 1
    name = resource.removesuffix(SHARED)
    # The count is the better witness: HAMi multiplies the resource too, and sets no label for that.
    if len(capacity) == 1 and (count := number_in(labels, f"{name}.count")) and not capacity[resource] % count:
        return capacity[resource] // count
    return number_in(labels, f"{name}.replicas") or number_in(labels, _GKE_REPLICAS) or 1


def _fewest_cards(instances: list[tuple[_Profile, Fraction]], product: str) -> int:
    """A card holds only so many slices, and only so much memory."""
    slices = 4 if _CARDS_OF_FOUR_SLICES.search(product) else _SLICES
    memory = int(found[1]) if (found := _CARD_MEMORY.search(product)) else 0
    bounds = [sum(number * profile.slices for profile, number in instances) / Fraction(slices)]
    for profile, number in instances:
        by_memory = memory // max(1, profile.gigabytes) or slices
        bounds.append(number / max(1, min(slices // profile.slices, by_memory)))
    return ceil(max(bounds))


def _profile_in(text: str) -> _Profile | None:
    found = _PROFILE.search(text)
    return _Profile(int(found[1]), int(found[2])) if found else None
