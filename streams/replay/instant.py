"""The result of replaying one instant of a log."""

from dataclasses import dataclass, field

from streams.model import Decision, Pod


@dataclass(frozen=True, slots=True)
class Overlap:
    """A pod that was first seen bound to devices or room that we had given to other pods. All of them are counted."""

    node: str
    pod: str
    ours: tuple[str, ...]


@dataclass(slots=True)
class Instant:
    time: int = 0
    events: int = 0
    decisions: list[Decision] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)  # UIDs
    overlaps: list[Overlap] = field(default_factory=list)
    replacements: list[str] = field(default_factory=list)  # the UIDs of pods made in place of evicted ones
    displaced: int = 0  # pods that `compare` placed again, since the log took their room away
    sightings: list[Pod] = field(default_factory=list)  # every pod event; kept only for `compare`
    evicted: dict[str, str] = field(default_factory=dict)  # the reason, by UID, of each eviction that the log records
    changed: set[str] = field(default_factory=set)  # the keys of rows
