"""How a column of `compare` differs from the log's cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from streams.inspection.words import counted
from streams.model import Invalid
from streams.model.fields import shown
from streams.model.selector_text import read_selector
from streams.replay.resizing.census import NodeCensus
from streams.replay.resizing.copies import MOST_COPIES
from streams.replay.resizing.resized import Resized


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterChange:
    """Raises ValueError for a number or a selector that cannot be used."""

    add: Mapping[str, int] = field(default_factory=dict)  # how many more nodes are to be like each named one
    without: str | Sequence[str] = ()  # label selectors; a node is left out if it matches any

    def __post_init__(self) -> None:
        for name, number in self.add.items():
            if type(number) is not int or number < 1:
                raise Invalid(f"the number of nodes like {shown(name)} must be 1 or more, not {shown(number)}")
        if sum(self.add.values()) > MOST_COPIES:
            raise Invalid(f"at most {MOST_COPIES:,} nodes can be added")
        for each in self.selectors:
            read_selector(each)

    @property
    def selectors(self) -> Sequence[str]:
        return [self.without] if isinstance(self.without, str) else self.without

    @property
    def title(self) -> str:
        added = (f"+{number} like {name}" for name, number in self.add.items())
        return ", ".join((*added, *(f"without {each}" for each in self.selectors)))


def resized(change: ClusterChange, census: NodeCensus) -> Resized:
    return Resized(census, change.add, (each.name for typed in change.selectors for each in census.matching(typed)))


def notes_on(name: str, change: ClusterChange, census: NodeCensus, cluster: Resized) -> Iterator[str]:
    if cluster.pods_unbound:
        pods = counted(cluster.pods_unbound, "pod")
        yield f"In the cluster {name}, {pods} first seen on the removed nodes needed new room, as if just arrived."
    if not cluster.copies and len(cluster.removed) == len(census.machines()):
        yield f"The cluster {name} has no nodes left."
    for original in change.add:
        if census.named(original).has_failed_devices:
            yield f"{original} has failed devices, and so have its copies."
