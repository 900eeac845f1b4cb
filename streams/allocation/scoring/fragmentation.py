"""Scores a node by how much GPU capacity future pods lose if this pod goes there.

A node has a worth, in per cent of a GPU, and the pod goes where it lowers that least. The worth has three terms:

- The free GPU capacity that copies of a sample pod could fill before the node's CPU, memory, NICs or GPUs beside NICs
  run out. It is the mean over the samples of mix.py, and 0 for one whose selector rules the node out.
- Less the part of each shared GPU that is likely to stay unused (remnants.py). So a 32% share goes beside a 65% one,
  and leaves a free 53% to the 47% shares.
- Plus room for large pods. That grows with `idle GPUs / (1 + GPU pods)`, and with each multi-GPU sample that still
  fits. So small pods keep off a node that is nearly empty, or that has just enough room for a typical large pod.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streams.allocation.cache import free_resources as fields
from streams.allocation.cache.arrays import Integers, Mask
from streams.allocation.cache.node_table import NodeTable
from streams.allocation.devices.candidates import DevicePreference
from streams.allocation.scoring.mix import ANY_NODE, SAMPLES, Mix, PodProfile
from streams.allocation.scoring.packing import PackingPolicy, Scorer, host_left
from streams.allocation.scoring.remnants import PERCENT, remnant_waste
from streams.allocation.scoring.size import Size
from streams.allocation.scoring.tiling import PARTS, Tiling
from streams.model.device import MAX_DEVICES

# This sample is always present, so GPUs beside free NICs are kept even before any pod has asked for a NIC.
_GPU_WITH_NIC = PodProfile(Size(1, 100, 0, 0, 0, 100), ANY_NODE)

_FILLED_FIELDS = fields.MEMORY_FREE + 1  # the leading fields are the resources that a sample can run out of
_IDLE_BONUS = 3  # in per cent of a GPU; an idle GPU is worth more, since a whole-GPU pod can use it
_TRUSTED_SCALE = 16  # below this many pods or GPUs the mix is unreliable, and the bonus grows by up to 100
_BLOCK_PERCENT = 10  # the extra worth of an idle GPU on an empty node, if every pod asked for several GPUs
_LEAST_MULTI_GPU_PERMILLE = 60  # keeps some nodes empty for a multi-GPU job that has not been seen yet
_ROOM_FOR_A_SAMPLE = 3 * PERCENT // 2  # the worth of each GPU of a multi-GPU sample that still fits on the node
_TIE = PERCENT // 10_000  # a small cost for each free per cent, so that the fullest node wins a tie
_STRANDED_PART = 2**8  # just more than the fullness of a node can count
_NEXT_TO_NOTHING = np.array(2**-20, np.float32)  # stands in for 0, since 0 times an infinite yield is NaN

Floats = NDArray[np.float32]


class Fragmentation(PackingPolicy):
    aim, learns = "costs the pods to come less GPU capacity here", True

    def __init__(self, mix: Mix, table: NodeTable) -> None:
        super().__init__(mix, table)
        bonus = _IDLE_BONUS * PERCENT + 100 * PERCENT * _TRUSTED_SCALE // (_TRUSTED_SCALE + mix.scale)
        self.preference = DevicePreference(waste=(*remnant_waste(mix.shares), -bonus))
        multi_gpu = max(mix.multi_gpu_permille, _LEAST_MULTI_GPU_PERMILLE)
        self._block = PERCENT * _BLOCK_PERCENT * multi_gpu // (1000 * fields.WHOLENESS_SCALE)
        self._room_for_samples: Integers = np.zeros(MAX_DEVICES + 1, np.int64)  # by the number of idle GPUs
        for gpus in (profile.size.whole_gpus for profile in mix.samples if profile.size.whole_gpus > 1):
            self._room_for_samples[gpus:] += gpus * _ROOM_FOR_A_SAMPLE // SAMPLES
        self._samples = Counter((*mix.samples, _GPU_WITH_NIC))
        parts = np.array([count * PERCENT // self._samples.total() for count in self._samples.values()], np.float32)
        needs = np.array([self._need(profile.size) for profile in self._samples], np.float32).T
        # How much GPU capacity a sample can fill with one unit of a resource. Indexed by resource, then sample.
        unlimited = np.full_like(needs, np.inf)
        filled = needs[fields.GPU_FREE] * parts
        self._yields: Floats = np.divide(filled, needs, out=unlimited, where=needs > 0)[:, :, None, None]
        self._has_selectors = any(profile.terms != ANY_NODE for profile in self._samples)
        self._allowed: Mask = np.zeros((0, 0), np.bool_)  # whether a sample's selector matches a node; [sample, slot]
        self._classes: list[int] = []  # the same, with one bit for each sample
        self._generation = -1
        self._tiling = Tiling(mix.host_samples) if mix.host_samples else None

    def scorer(self, size: Size) -> Scorer:
        before_and_after = np.array([(0, amount) for amount in self._need(size)], np.float32)[:, None, :, None]
        share = size.share_of(self._mix.gpu_memory)
        waste = np.array(self.preference.waste, np.int64)
        gains = size.gpus * (waste.take(np.arange(101) - share, mode="clip") - waste + _TIE * np.arange(101))
        worst_gain = np.array(gains.max())
        weights = np.zeros(fields.FIELDS, np.int64)
        weights[fields.GPU_FREE] = _TIE
        if size.gpus:
            weights[[fields.WHOLENESS_PER_POD, fields.WHOLENESS_PER_GPU]] = self._block, self._block * size.whole_gpus
        else:
            weights[fields.GPU_TOTAL] = 3  # A tie goes to the node with fewer GPUs, which GPU pods will want.
        room = self._room_for_samples
        room_lost = room - room.take(np.arange(len(room)) - size.whole_gpus, mode="clip")

        def score(slots: Integers, nodes: Integers, fitting: Mask | None) -> Integers:
            fillable = self._fillable(slots, nodes, before_and_after)
            change: Integers = fillable[1] - fillable[0] - weights.dot(nodes[: fields.FIELDS])
            if size.whole_gpus:
                change -= room_lost.take(nodes[fields.IDLE_GPUS], mode="clip")
            elif fitting is None:
                change -= host_left(nodes, size) >> 4  # The shift makes this small enough to only break ties.
                if self._tiling and not size.gpus:
                    # It is a bonus, so that no node without GPUs falls behind a node that has some.
                    spared = PARTS - self._tiling.stranded_by(size, nodes)
                    change += (nodes[fields.GPU_TOTAL] == 0) * spared * _STRANDED_PART
            else:
                change -= np.minimum.reduce(np.where(fitting, gains.take(nodes[fields.SHARES]), worst_gain))
            return change

        return score

    def node_classes(self) -> Sequence[int]:
        if self._has_selectors:
            self._match_selectors()
        return self._classes

    def _need(self, size: Size) -> tuple[int, ...]:
        """What a pod of this size takes, in the order of the fields in `free_resources`."""
        percent = size.gpus * size.share_of(self._mix.gpu_memory)
        return percent, percent if size.nic_percent else 0, size.nic_percent, size.cpu, size.memory

    def _fillable(self, slots: Integers, nodes: Integers, before_and_after: Floats) -> Integers:
        """The GPU capacity that the average sample could fill on each node.

        The sum is of integers, so that it does not depend on the order of addition.
        """
        left = np.maximum(nodes[:_FILLED_FIELDS, None, None].astype(np.float32) - before_and_after, _NEXT_TO_NOTHING)
        fillable = np.minimum.reduce(left * self._yields)
        if self._has_selectors:
            self._match_selectors()
            fillable *= self._allowed.take(slots, axis=1)[:, None]
        summed: Integers = np.add.reduce(fillable.astype(np.int64))
        return summed

    def _match_selectors(self) -> None:
        if self._generation != self._table.generation:
            self._generation = self._table.generation
            self._allowed = np.array([self._table.matching_any(profile.terms) for profile in self._samples])
            self._classes = (1 << np.arange(len(self._samples))).dot(self._allowed).tolist()
