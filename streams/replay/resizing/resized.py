"""A timeline with more nodes, or without some."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from connectors.logs.records import Record
from streams.model.fields import dig
from streams.model.pod import bound_node, metadata_text
from streams.replay.resizing.census import NodeCensus, node_of_part
from streams.replay.resizing.copies import copy_of, names_for_copies
from streams.replay.running_times import is_about_a_pod, pod_uid
from streams.replay.timeline import EndOfInstant, Step
from streams.replay.unbinding import with_pods_unbound


class Resized:
    def __init__(self, census: NodeCensus, added: Mapping[str, int], removed: Iterable[str]) -> None:
        """`added` has the number of copies, by the name of their original. Raises Invalid if one cannot be made."""
        self.removed, self._census, taken = frozenset(removed), census, census.names
        originals = ((census.named(name), number) for name, number in added.items())
        self.copies = {name: each for each, number in originals for name in names_for_copies(each, number, taken)}

    @property
    def pods_unbound(self) -> int:
        """How many pods were first seen on the removed nodes, and so need new room."""
        return sum(self._census.named(name).first_seen_bound for name in self.removed)

    def applied_to(self, timeline: Iterable[Step]) -> Iterator[Step]:
        """The copies are there from the first instant, and the removed nodes never are."""
        steps = iter(timeline)
        if self.removed:
            kept = (step for step in steps if isinstance(step, EndOfInstant) or not self._goes_with_its_node(step))
            steps = with_pods_unbound(kept, lambda item: bound_node(item) in self.removed, self.removed)
        return chain(*(copy_of(original, name) for name, original in self.copies.items()), steps)

    def _goes_with_its_node(self, record: Record) -> bool:
        item = record.item
        if item["kind"] == "Pod":
            return is_about_a_pod(record) and self._census.tied_to.get(pod_uid(item)) in self.removed
        if item["kind"] == "Reservation":
            return str(dig(item, "status", "nodeName")) in self.removed
        return (metadata_text(item, "name") if item["kind"] == "Node" else node_of_part(record)) in self.removed
