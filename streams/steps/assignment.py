"""Shares the partitions among the workers of a role, with no I/O."""

from collections.abc import Mapping
from itertools import product
from typing import NamedTuple


class WorkerAssignment(NamedTuple):
    owned: frozenset[int] = frozenset()
    standby: frozenset[int] = frozenset()  # It follows these, to take over at once if their owner goes.


def assign(partitions: range, before: Mapping[str, WorkerAssignment]) -> dict[str, WorkerAssignment]:
    """Gives each partition an owner, and a standby if there is a second worker. `before` has every worker.

    Pools fill the partitions in order, so each run of as many partitions as workers goes to different workers. Within
    that, a partition stays with its owner, or else goes to its standby.
    """
    workers, owners = sorted(before), dict[int, str]()
    for first in range(0, len(partitions), len(workers)):
        run, idle = partitions[first : first + len(workers)], workers.copy()
        # Sorting is stable, so the strongest claims are served first and ties go by partition and name.
        for partition, worker in sorted(product(run, workers), key=lambda pair: _claim(pair[0], before[pair[1]])):
            if partition not in owners and worker in idle:
                owners[partition] = worker
                idle.remove(worker)
    standbys = {}
    for partition, owner in owners.items():
        after = workers.index(owner) + 1
        if others := workers[after:] + workers[: after - 1]:
            standbys[partition] = next((each for each in others if partition in before[each].standby), others[0])
    return {worker: WorkerAssignment(_of(worker, owners), _of(worker, standbys)) for worker in workers}


def _claim(partition: int, before: WorkerAssignment) -> tuple[bool, bool]:
    return partition not in before.owned, partition not in before.standby


def _of(worker: str, workers: Mapping[int, str]) -> frozenset[int]:
    return frozenset(partition for partition, each in workers.items() if each == worker)
