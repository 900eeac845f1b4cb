"""Tells what a user has added beside a log, to see what it would change, from what the log's cluster really had."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from connectors.logs.records import Record
from streams.model.pod import bound_node, metadata_text
from streams.replay.resizing.census import node_of_part
from streams.replay.timeline import Step


@dataclass(slots=True)
class _File:
    nodes: set[str] = field(default_factory=set)
    pods: set[str] = field(default_factory=set)  # NAMESPACE/NAME
    bound_to: set[str] = field(default_factory=set)
    has_events: bool = False


@dataclass(frozen=True, slots=True)
class Additions:
    nodes: frozenset[str] = frozenset()
    pods: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.nodes or self.pods)

    def left_out(self, log: Iterable[Record]) -> Iterator[Record]:
        return (each for each in log if not (self._is_of_a_node(each) or _pod_name(each) in self.pods))

    def undated(self, log: Iterable[Record]) -> Iterator[Record]:
        """A node's manifest is often a copy of an old node's, whose age would move the start of the log."""
        for record in log:
            if record.bare and self._is_of_a_node(record) and isinstance(metadata := record.item.get("metadata"), dict):
                record = record._replace(item=record.item | {"metadata": metadata | {"creationTimestamp": None}})
            yield record

    def _is_of_a_node(self, record: Record) -> bool:
        kind = record.item.get("kind")
        return (
            bool(kind)
            and (metadata_text(record.item, "name") if kind == "Node" else node_of_part(record)) in self.nodes
        )


class Provenance:
    """Notes which file each node and pod comes from. A file with a bound pod is part of the record."""

    def __init__(self) -> None:
        self._files: dict[str, _File] = defaultdict(_File)

    def watch(self, timeline: Iterable[Step]) -> Iterator[Step]:
        for step in timeline:
            if isinstance(step, Record):
                file = self._files[step.file]
                file.has_events |= not step.bare
                if step.item["kind"] == "Node":
                    file.nodes.add(metadata_text(step.item, "name"))
                elif name := _pod_name(step):
                    file.pods.add(name)
                    file.bound_to.update(filter(None, [bound_node(step.item)]))
            yield step

    def additions(self) -> Additions:
        """A watch of pods needs its nodes from another file, which is known by the pods that are bound to them."""
        files = list(self._files.values())
        record = [each for each in files if each.bound_to]
        used = {name for each in record for name in each.bound_to}
        has_nodes = any(each.nodes for each in record)
        sources = [
            each for each in files if each.bound_to or (each.nodes & used and (each.has_events or not has_nodes))
        ]
        real_nodes = used.union(*(each.nodes for each in sources))
        real_pods = {name for each in record for name in each.pods}
        nodes = {name for each in files for name in each.nodes} - real_nodes
        pods = {name for each in files for name in each.pods} - real_pods
        has_real_nodes = any(each.nodes for each in sources)
        return Additions(frozenset(nodes if has_real_nodes else ()), frozenset(pods if record else ()))


def _pod_name(record: Record) -> str:
    if record.item.get("kind") != "Pod":
        return ""
    return f"{metadata_text(record.item, 'namespace') or 'default'}/{metadata_text(record.item, 'name')}"
