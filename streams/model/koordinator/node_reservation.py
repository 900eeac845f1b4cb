"""The room that a Node's annotation sets aside for processes outside Kubernetes."""

import re

from streams.model.fields import Invalid, embedded, known_keys, one_of, shown, text
from streams.model.koordinator import names
from streams.model.quantity import amounts

_FIELD = names.NODE_RESERVATION
_CPU_RANGE = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def read_node_reservation(annotation: str) -> dict[str, int]:
    """What to take from the node's allocatable."""
    given = known_keys(embedded(annotation, _FIELD), _FIELD, "resources", "reservedCPUs", "applyPolicy")
    if (
        one_of(given.get("applyPolicy"), f"{_FIELD}: applyPolicy", ("Default", "ReservedCPUsOnly"))
        == "ReservedCPUsOnly"
    ):
        return {}
    try:
        reserved = amounts(given.get("resources"), "resources")
    except Invalid as error:
        raise Invalid(f"{_FIELD}: {error}") from None
    if cpus := text(given.get("reservedCPUs"), f"{_FIELD}: reservedCPUs"):
        reserved["cpu"] = 1000 * _count_cpus(cpus)
    # koord-manager has already taken the reservation out of the batch resources.
    return {name: amount for name, amount in reserved.items() if name not in names.BATCH_RESOURCES}


def _count_cpus(cpu_list: str) -> int:
    bits = 0  # one for each CPU, since ranges may overlap
    for part in cpu_list.split(","):
        match = _CPU_RANGE.fullmatch(part.strip())
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise Invalid(f"{_FIELD}: reservedCPUs must be a list such as 0-3,8, not {shown(cpu_list)}")
        bits |= (2 << last) - (1 << first)
    return bits.bit_count()
