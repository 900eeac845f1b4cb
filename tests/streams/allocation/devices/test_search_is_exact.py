"""The search against trying everything, on small random nodes; and its work on large ones."""

from itertools import combinations, product
from random import Random

import pytest

from streams.allocation.devices import cover
from tests.support.objects import (
    FPGA,
    GPU,
    JOINT,
    JOINT_ALLOCATE,
    RDMA,
    SAME_PCIE,
    changed,
    device,
    hint,
    node,
    pod,
    server,
    unit,
)
from tests.support.scenario import Cluster

LEVELS = ("pcie", "numa", "node", "unknown")


def random_places(rng, count, numa_of_group, tangled):
    """The (group, NUMA node) of each device; None where it is not known."""
    places = []
    for _ in range(count):
        group = rng.randrange(len(numa_of_group))
        numa = rng.choice([0, 1, None]) if tangled else numa_of_group[group]
        places.append((None if tangled and rng.random() < 0.15 else f"g{group}", numa))
    return places


def spans(places):
    return {group for group, _ in places}, {numa for _, numa in places}


def distance(gpus, nics):
    (gpu_groups, gpu_numas), (nic_groups, nic_numas) = spans(gpus), spans(nics)
    if gpu_groups == nic_groups and None not in gpu_groups:
        level = 0
    else:
        level = 3 if None in gpu_numas | nic_numas else 1 if gpu_numas == nic_numas else 2
    return level, len(gpu_groups - nic_groups), sum(numa not in gpu_numas for _, numa in nics)


class Case:
    def __init__(self, seed):
        rng = Random(seed)
        numa_of_group = [rng.choice([0, 0, 1, 1, 2, None]) for _ in range(rng.randint(1, 6))]
        tangled = rng.random() < 0.3
        sizes = {"gpu": rng.randint(2, 7), "rdma": rng.randint(2, 6), "fpga": rng.choice([0, 0, 3])}
        self.places = {kind: random_places(rng, size, numa_of_group, tangled) for kind, size in sizes.items() if size}
        self.asked = {kind: rng.randint(1, min(4, len(places))) for kind, places in self.places.items()}
        self.joint, self.same_pcie = rng.choice([(False, False), (True, False), (True, False), (True, True)])
        self.scope = rng.choice(["Node"] * 6 + ["PCIe", "NUMANode"])

    def objects(self):
        units = [
            unit(kind, minor, {"pcieID": group or "", "nodeID": -1 if numa is None else numa})
            for kind, places in self.places.items()
            for minor, (group, numa) in enumerate(places)
        ]
        asked = {GPU: self.asked["gpu"], RDMA: 100 * self.asked["rdma"], FPGA: 100 * self.asked.get("fpga", 0)}
        annotations = hint(gpu={"requiredTopologyScope": self.scope})
        annotations |= SAME_PCIE if self.same_pcie else JOINT if self.joint else {}
        return node(), changed(device(), "spec.devices", units), pod("x", asked, annotations)

    def nic_sets(self, kind, gpus):
        count, (groups, numas) = self.asked[kind], spans(gpus)
        if self.joint and kind == "rdma":
            count = max(count, min(len(groups - {None}), sum(numa in numas for _, numa in self.places[kind])))
        return combinations(self.places[kind], count)

    def rank(self, gpus, nics_by_kind):
        groups, numas = spans(gpus)
        bounded = {"PCIe": groups, "NUMANode": numas, "Node": {"anywhere"}}[self.scope]
        levels = [distance(gpus, nics)[0] for nics in nics_by_kind]
        if len(bounded) > 1 or None in bounded or (self.same_pcie and levels[0]):
            return None
        return max(levels), len(numas), len(groups)

    def best_rank(self):
        kinds = list(self.places)[1:]
        ranks = (
            self.rank(gpus, nics)
            for gpus in combinations(self.places["gpu"], self.asked["gpu"])
            for nics in product(*(self.nic_sets(kind, gpus) for kind in kinds))
        )
        return min(filter(None, ranks), default=None)


@pytest.mark.parametrize("batch", range(10))
def test_no_combination_of_devices_is_better(batch):
    placed = 0
    for seed in range(200 * batch, 200 * (batch + 1)):
        case = Case(seed)
        decision, best = Cluster(*case.objects()).last, case.best_rank()
        assert (decision.type == "reserve") == (best is not None), seed
        if best is None:
            continue
        placed += 1
        chosen = {
            kind: [places[entry["minor"]] for entry in decision.devices[kind]] for kind, places in case.places.items()
        }
        gpus = chosen.pop("gpu")
        assert len(gpus) == case.asked["gpu"], seed
        assert case.rank(gpus, chosen.values()) == best, seed
        assert decision.alignment == LEVELS[best[0]], seed
        for kind, nics in chosen.items():
            alternatives = list(case.nic_sets(kind, gpus))
            assert len(nics) == len(alternatives[0]), seed
            assert distance(gpus, nics) == min(distance(gpus, other) for other in alternatives), seed

    assert placed > 100


@pytest.mark.parametrize(
    ("layout", "asked", "annotations", "expected"),
    [
        ("|".join(["gnn " * 8] * 2), {GPU: 8, RDMA: 1600}, SAME_PCIE, (8, 16, "pcie")),
        ("|".join(["gnn " * 8] * 2), {GPU: 8, RDMA: 1700}, SAME_PCIE, None),
        ("|".join(["g nn " * 8] * 2), {GPU: 8, RDMA: 1700}, JOINT, (8, 17, "numa")),
        ("|".join(["g " * 8] * 8), {GPU: 33}, {}, (33, 0, None)),
        ("|".join(["gn"] * 64), {GPU: 32, RDMA: 100}, SAME_PCIE, (32, 32, "pcie")),
        ("|".join(["gggn gnnn ggnn gn"] * 8), {GPU: 29, RDMA: 3100}, {JOINT_ALLOCATE: "{}"}, (29, 31, "pcie")),
        ("|".join(["g " * 64] * 4), {GPU: 255}, {}, (255, 0, None)),
    ],
)
def test_large_nodes_take_few_steps(layout, asked, annotations, expected, monkeypatch):
    """Trying every set of GPUs would take up to 10**18."""
    steps, possible = set(), cover._Covers.possible
    monkeypatch.setattr(cover._Covers, "possible", lambda self, step: steps.add(step) or possible(self, step))

    decision = Cluster(*server("a", layout), pod("x", asked, annotations)).last

    devices = decision.devices
    assert (devices and (len(devices["gpu"]), len(devices.get("rdma", ())), decision.alignment)) == expected
    assert 0 < len(steps) < 20_000
