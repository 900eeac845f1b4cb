"""Makes the objects of a new node that is like one of the log's."""

from collections.abc import Collection, Iterator
from itertools import count, islice

from connectors.kubernetes.slices import SLICE
from connectors.logs.records import Record
from streams.model import Invalid, Json
from streams.model.dra.extended import EXTENDED_STATUS
from streams.model.fields import dig, shown
from streams.model.pod import metadata_text
from streams.replay.resizing.census import HOSTNAME, Machine, is_passing

MOST_COPIES = 20_000

_OF_THE_ORIGINAL = "uid", "resourceVersion", "deletionTimestamp"


def names_for_copies(machine: Machine, number: int, taken: Collection[str]) -> list[str]:
    """A larger number gives the same names and more, so that two sizes of a cluster differ in nothing else."""
    if number and machine.error:
        raise Invalid(f"the node {shown(machine.name)} cannot be copied: {machine.error}")
    names = (f"{machine.name}-copy-{each:05}" for each in count(1))
    return list(islice((name for name in names if name not in taken), number))


def copy_of(machine: Machine, name: str) -> Iterator[Record]:
    assert machine.record
    yield _added(machine.record, _node(machine, machine.record.item, name))
    for (kind, _), record in machine.parts.items():
        yield _added(record, _slice(record.item, name) if kind == SLICE else _renamed(record.item, name))
    for record in machine.daemons.values():
        yield _added(record, _daemon(record.item, name))


def _added(original: Record, item: Json) -> Record:
    return Record(original.file, original.line, "ADDED", None, item)


def _renamed(item: Json, name: str, **more: object) -> Json:
    metadata = {key: value for key, value in item["metadata"].items() if key not in _OF_THE_ORIGINAL}
    return item | {"metadata": metadata | {"name": name, **more}}


def _node(machine: Machine, item: Json, name: str) -> Json:
    """The copy is ready and not cordoned."""
    labels = machine.shared_labels | dict.fromkeys(machine.node.labels.keys() - machine.shared_labels.keys(), name)
    taints = [each for each in dig(item, "spec", "taints") or () if not is_passing(str(each.get("key")))]
    status: Json = (item.get("status") or {}) | {"conditions": []}
    return _renamed(item, name, labels=labels | {HOSTNAME: name}) | {"spec": {"taints": taints}, "status": status}


def _slice(item: Json, node: str) -> Json:
    """A device is known by its driver, pool and name, so the copy needs a pool of its own."""
    pool = item["spec"].get("pool")
    if isinstance(pool, dict) and (old := pool.get("name")):
        pool = pool | {"name": node if old == item["spec"]["nodeName"] else f"{node}/{old}"}
    spec = item["spec"] | {"nodeName": node, "pool": pool}
    return _renamed(item, f"{node}-{metadata_text(item, 'name')}") | {"spec": spec}


def _daemon(item: Json, node: str) -> Json:
    """Its claims are left out, since they are allocated on the original's node."""
    name = f"{metadata_text(item, 'name')}-{node}"
    spec = {key: value for key, value in item["spec"].items() if key != "resourceClaims"} | {"nodeName": node}
    status = {key: value for key, value in (item.get("status") or {}).items() if key != EXTENDED_STATUS}
    uid = f"{metadata_text(item, 'namespace')}/{name}"
    return _renamed(item, name, uid=uid) | {"spec": spec, "status": status}
