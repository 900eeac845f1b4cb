"""Other schedulers' pods on the nodes that have devices."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from streams.inspection.words import counted, some
from streams.model import Pod
from streams.model.device_plugins import NIC
from topostream.doctor.checks import NOTE, OK, WARNING, Check, about
from topostream.doctor.devices import SOURCES
from topostream.doctor.hardware import Hardware

_REMEDY = "give each scheduler its own nodes, with a taint or a selector"


def check_neighbours(hardware: Hardware, names: Sequence[str]) -> Iterator[Check]:
    if unread := hardware.first_unread("Pod", *SOURCES):
        yield unread.leaves("schedulers/unread", "for other schedulers on every node with devices")
    equipped = hardware.equipped_nodes
    ours = {pod.node for pod in hardware.pods if pod.scheduler in names}
    others = defaultdict[str, list[Pod]](list)
    for pod in hardware.pods:
        # Every node has the pods of DaemonSets and the kubelet. They compete with ours only if they take devices.
        is_fixed = pod.lifecycle.static or pod.lifecycle.controller_kind == "DaemonSet"
        is_other = pod.node in equipped and not pod.error and pod.scheduler not in names
        if is_other and (not is_fixed or _takes_devices(hardware, pod)):
            others[pod.scheduler].append(pod)
    for scheduler, pods in sorted(others.items()):
        taking = {pod.node for pod in pods if _takes_devices(hardware, pod)}
        if shared := sorted(taking & ours):
            message = f"pods of {scheduler} have devices beside our pods on {some(shared)}"
            risk = "two schedulers can pick the same device at the same moment"
            yield about(shared, WARNING, "schedulers/same-nodes", f"{message}; {risk}", _REMEDY)
        elif taking:
            message = f"pods of {scheduler} have devices on {counted(len(taking), 'node')}, where we have no pod yet"
            yield about(sorted(taking), NOTE, "schedulers/other-nodes", message, f"while both run, {_REMEDY}")
        else:
            nodes = sorted({pod.node for pod in pods})
            message = f"on {counted(len(nodes), 'node')} with devices, pods of {scheduler} run that ask for none"
            yield about(nodes, NOTE, "schedulers/no-devices", message, "if they strand GPUs, taint those nodes")
    if not (others or unread):
        message = "DaemonSets and static pods aside, no other scheduler has a pod on a node with devices"
        yield Check(OK, "schedulers/none", message)


def _takes_devices(hardware: Hardware, pod: Pod) -> bool:
    demand, plugins = pod.shape.demand, hardware.plugins
    return plugins.asks_for_devices(demand) or bool(demand.foreign or plugins.among(demand.totals, NIC))
