"""Whether anything on the nodes will apply our choice of devices."""

import re
from collections.abc import Iterator

from streams.inspection.words import counted, some
from streams.model.device import GPU, RDMA
from streams.model.device_plugins import ACCELERATOR
from streams.model.koordinator import names
from topostream.doctor.checks import NOTE, OK, UNCHECKED, WARNING, Check, about
from topostream.doctor.devices import SOURCES
from topostream.doctor.hardware import Hardware

# Both are alpha, and off by default.
_GATES = {
    GPU: ("GPUEnvInject", "a container may use other GPUs than it was granted"),
    RDMA: ("RDMADeviceInject", "the granted NICs do not appear in the container"),
}
_GATES_FLAG = re.compile(r"-feature-gates[= ](.*?)(?= -|$)")
_SETTING = re.compile(r"(\w+)\s*=\s*(\w+)")


def check_node_agents(hardware: Hardware) -> Iterator[Check]:
    if unread := hardware.first_unread(*SOURCES, *["Pod"] * bool(hardware.device_nodes)):
        yield unread.leaves("agents/unread", "what applies our choice on every node")
    if "Pod" not in hardware.unread:
        yield from _koordlets(hardware)
    if nodes := sorted(hardware.slice_nodes):
        message = f"on {counted(len(nodes), 'node')} a DRA driver lists devices, and is given our choice in the claim"
        yield about(nodes, OK, "agents/dra", message)
    listing = (nodes for name, nodes in hardware.plugin_nodes.items() if _is_accelerator(hardware, name))
    plain = sorted(set().union(*listing) - hardware.devices.keys() - hardware.slice_nodes)
    if plain and not hardware.first_unread(*SOURCES):
        message = f"on {counted(len(plain), 'node')} with only a device plugin, the kubelet picks the GPUs"
        remedy = "to have us choose and align them, run DRA drivers or koordlet; gangs and quotas need neither"
        yield about(plain, NOTE, "agents/plugin-only", message, remedy)


def _is_accelerator(hardware: Hardware, resource: str) -> bool:
    return bool(hardware.plugins.among([(resource, 1)], ACCELERATOR))


def _koordlets(hardware: Hardware) -> Iterator[Check]:
    nodes, agents = sorted(hardware.device_nodes), hardware.koordlets
    if absent := [name for name in nodes if name not in agents]:
        message = f"there is a Device but no koordlet on {some(absent)}, so our choice may not be applied"
        remedy = f"run koordlet there, unless another agent acts on the annotation {names.ALLOCATED}"
        yield about(absent, WARNING, "agents/no-koordlet", message, remedy)
    if unready := [name for name in nodes if name in agents and not agents[name].is_ready]:
        message = f"koordlet is not ready on {some(unready)}, so our choice may not be applied"
        yield about(unready, WARNING, "agents/koordlet-not-ready", message, "read its Events and its log")
    gates = {name: _gates_in(agents[name].arguments) for name in nodes if name in agents}
    if hidden := [name for name, found in gates.items() if found is None]:
        message = f"could not check koordlet's feature gates on {some(hidden)}: its arguments do not spell them out"
        yield about(hidden, UNCHECKED, "agents/unread", message, "compare them with docs/koordinator.md")
    lacking = {*absent, *unready, *hidden}
    for type_, (gate, effect) in _GATES.items():
        needing = (name for name in gates if any(info.type == type_ for info in hardware.devices[name].infos))
        if off := [name for name in needing if (on := gates[name]) and not on.get(gate, on.get("AllAlpha"))]:
            lacking.update(off)
            message = f"koordlet's arguments do not turn on {gate} on {some(off)}, so {effect}"
            yield about(off, WARNING, "agents/koordlet-gate", message, f"add {gate}=true to its -feature-gates")
    if good := [name for name in nodes if name not in lacking]:
        message = f"on {counted(len(good), 'node')} koordlet is ready, with the gates that apply our choice"
        yield about(good, OK, "agents/koordlet", message)


def _gates_in(arguments: list[str]) -> dict[str, bool] | None:
    """None if there is no such flag, or it refers to a variable."""
    given = ",".join(_GATES_FLAG.findall(" ".join(" ".join(arguments).split())))
    gates = {name: value.lower() in ("true", "t", "1") for name, value in _SETTING.findall(given)}
    return gates if gates and "$" not in given else None
