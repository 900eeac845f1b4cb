"""Words for an object that the engine cannot read: which it is, why, and what follows."""

from collections.abc import Iterator

import orjson

from connectors.kubernetes.oversize import why_too_large
from streams.allocation import Engine
from streams.model import Json
from streams.model.objects import OBJECT_KINDS, complaint_about, read_object
from streams.model.pod import bound_node, metadata_text


def complaint(item: Json, error: str) -> str:
    kind, cause = item["kind"], why_too_large(item) or error
    name = "/".join(filter(None, (metadata_text(item, "namespace"), metadata_text(item, "name"))))
    return f"{kind} {name[:320]}: {cause}; {_consequence(item)}"


def complaints_in(engine: Engine) -> Iterator[str]:
    """One for each unreadable object that the engine holds."""
    state = engine.state
    held = [(each.error, each.source) for each in state.objects.by_uid.values()]
    held += [(each.pod.error, each.pod.source) for each in state.pods.values()]
    for row in map(state.ledger.row_of, state.ledger.nodes):
        parts = (row.node, row.node_source), (row.device, row.device_source)
        held += [(part.error, source) for part, source in parts if part]
    return (complaint(orjson.loads(source), error) for error, source in held if error)


def _consequence(item: Json) -> str:
    if item["kind"] in OBJECT_KINDS:
        parsed = read_object(item)
        return complaint_about(parsed).removeprefix(f"{parsed.error}; ")
    if item["kind"] == "Pod":
        return f"its node, {node}, takes no more pods" if (node := bound_node(item)) else "it is not scheduled"
    return "the node takes no pods" if item["kind"] == "Node" else "the node's devices are not used"
