"""Folds Node and Device events into rows."""

import orjson

from streams.model import Json
from streams.model.pod import metadata_text
from streams.topology.row import NodeRow


def joined(row: NodeRow, item: Json, deleted: bool) -> NodeRow:
    """The row after an event about its Node or Device."""
    is_node = item["kind"] == "Node"
    if not deleted:
        return row.with_node(item) if is_node else row.with_device(item)
    if _is_predecessor(item, row.node_source if is_node else row.device_source):
        return row
    return row.with_node(None) if is_node else row.with_device({})


def _is_predecessor(item: Json, present: bytes) -> bool:
    """Whether a deletion is about an earlier object of the same name."""
    uids = metadata_text(item, "uid"), metadata_text(orjson.loads(present), "uid")
    return all(uids) and uids[0] != uids[1]
