"""What a pod takes of its node's totals and ports, by Kubernetes' rules."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from streams.model.fields import Json, dig, flag, integer, mapping, mappings, text
from streams.model.koordinator import names
from streams.model.quantity import amounts

Totals = tuple[tuple[str, int], ...]

CONTAINER_STATUSES = ("initContainerStatuses", "containerStatuses")

_ANY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
    port: int
    protocol: str
    address: str

    def collides_with(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or _ANY_ADDRESS in (self.address, other.address)
        return same_address and (self.port, self.protocol) == (other.port, other.protocol)


def any_collide(first: Iterable[HostPort], second: Collection[HostPort]) -> bool:
    return any(port.collides_with(other) for port in first for other in second)


def read_totals(spec: Json, status: Json) -> Totals:
    """A pod's requests: the larger of its running containers' sum and each init step, plus overhead."""
    actual = _actual_requests(status)
    running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in mappings(spec.get("initContainers"), "spec.initContainers"):
        step = _summed(running, _requests(container, actual))
        peak = _larger(peak, step)
        if _is_sidecar(container):
            running = step
    for container in mappings(spec.get("containers"), "spec.containers"):
        running = _summed(running, _requests(container, actual))
    totals = _larger(running, peak)
    if pod_level := mapping(spec.get("resources"), "spec.resources"):
        limits = amounts(pod_level.get("limits"), "spec.resources.limits")
        totals = limits | totals | amounts(pod_level.get("requests"), "spec.resources.requests")
    totals = _summed(totals, amounts(spec.get("overhead"), "spec.overhead")) | {"pods": 1}
    return tuple((name, totals[name]) for name in in_checking_order(totals) if totals[name])


def in_checking_order(resources: Iterable[str]) -> list[str]:
    """Devices come first, since a user most wants to hear of a shortage of those."""
    return sorted(resources, key=lambda name: (names.TYPE_OF_RESOURCE.get(name, "~"), name))


def read_host_ports(spec: Json) -> tuple[HostPort, ...]:
    on_host_network = flag(spec.get("hostNetwork"), "spec.hostNetwork")
    sidecars = filter(_is_sidecar, mappings(spec.get("initContainers"), "spec.initContainers"))
    found = set()
    for container in (*sidecars, *mappings(spec.get("containers"), "spec.containers")):
        for entry in mappings(container.get("ports"), "ports"):
            port = integer(entry.get("hostPort"), "hostPort")
            if on_host_network and not port:
                port = integer(entry.get("containerPort"), "containerPort")
            if port:
                protocol = text(entry.get("protocol"), "protocol") or "TCP"
                found.add(HostPort(port, protocol, text(entry.get("hostIP"), "hostIP") or _ANY_ADDRESS))
    return tuple(sorted(found))


def _is_sidecar(container: Json) -> bool:
    return container.get("restartPolicy") == "Always"


def _requests(container: Json, actual: dict[str, dict[str, int]]) -> dict[str, int]:
    resources = mapping(container.get("resources"), "resources")
    asked = amounts(resources.get("limits"), "limits") | amounts(resources.get("requests"), "requests")
    return _larger(asked, actual.get(text(container.get("name"), "a container's name"), {}))


def _actual_requests(status: Json) -> dict[str, dict[str, int]]:
    """What each container holds now. During an in-place resize downwards that is more than its spec."""
    return {
        text(entry.get("name"), f"status.{field}: name"): amounts(dig(entry, "resources", "requests"), field)
        for field in CONTAINER_STATUSES
        for entry in mappings(status.get(field), f"status.{field}")
    }


def _summed(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return first | {name: first.get(name, 0) + value for name, value in second.items()}


def _larger(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return first | {name: value for name, value in second.items() if value > first.get(name, -1)}
