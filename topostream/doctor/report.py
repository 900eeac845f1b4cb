"""The whole report, and the cluster's part of it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from streams.model import Policy
from topostream.doctor.access import check_rights
from topostream.doctor.checks import FAULT, LEVELS, Check
from topostream.doctor.devices import check_devices
from topostream.doctor.facts import ClusterFacts, Intended
from topostream.doctor.hardware import Hardware
from topostream.doctor.installations import check_installations, installations_in
from topostream.doctor.kinds import check_kinds
from topostream.doctor.neighbours import check_neighbours
from topostream.doctor.node_agents import check_node_agents


class Checkup(NamedTuple):
    checks: list[Check]
    errors: list[str]  # why a server could not be used at all

    @property
    def counts(self) -> dict[str, int]:
        return {level: sum(each.level == level for each in self.checks) for level in LEVELS}

    @property
    def faults(self) -> int:
        return self.counts[FAULT]

    def to_dict(self) -> dict[str, Any]:
        """What `topostream doctor --json` prints."""
        findings = [each._asdict() for each in self.checks]
        return {"faults": self.faults, "counts": self.counts, "findings": findings, "errors": self.errors}


def check_cluster(facts: ClusterFacts, intended: Intended) -> Iterator[Check]:
    policy, (ours, _) = intended.policy or Policy(), installations_in(facts, intended.prefix)
    # With no --policy, a running installation knows its names better than the default does.
    names = ours.names if not intended.policy and ours and ours.is_running and ours.names else policy.scheduler_names
    hardware = Hardware(facts, policy)
    pending = sum(not pod.node and pod.scheduler in names for pod in hardware.pods)
    yield from check_rights(facts, policy, is_running=bool(ours and ours.is_running))
    yield from check_kinds(facts)
    yield from check_devices(hardware)
    yield from check_node_agents(hardware)
    yield from check_neighbours(hardware, names)
    yield from check_installations(facts, intended.prefix, names, pending)
