"""What has happened since the unschedulable pods were last looked at. It is stored in the engine's row."""

from dataclasses import dataclass, field

from streams.allocation.queue.order import Position


@dataclass(slots=True)
class Retry:
    nodes: set[str] = field(default_factory=set)  # these may have gained room
    everything: bool = False  # a cause may have ended although no node gained room, so every bucket is tried
    reached: Position | None = None  # how far the sweep got before its tick ran out
    object_changed: bool = False  # a volume or the like
    pod_arrived: bool = False  # on a node
    pod_reserved: bool = False  # during this sweep, so it counts as an arrival in the next
    gangs_or_victims_changed: bool = False
    selectors: set[int] = field(default_factory=set)  # of related.py; a pod that they match has come, gone or changed
    next_selectors: set[int] = field(default_factory=set)  # likewise, for the pods that this sweep has reserved
    # Only these labels of these nodes have changed. The next tick finds out whether anything selects by them.
    labels: set[str] = field(default_factory=set)
    relabelled: set[str] = field(default_factory=set)
    # These are for fair_queue.py.
    teams: set[str] = field(default_factory=set)  # the keys of those that may have gained quota
    quotas_changed: bool = False
    reclaims: bool = False  # the pods that are within their guarantee look for victims again
    neighbours: dict[str, int] | None = None  # the lowest priority of each team on `nodes`, as the sweep began
    passed: list[str] = field(default_factory=list)  # the UIDs that the sweep has tried, in place of `reached`

    @property
    def wakes_gangs(self) -> bool:
        return bool(self.nodes or self.object_changed or self.gangs_or_victims_changed or self.quotas_changed)

    @property
    def has_events(self) -> bool:
        return bool(self.wakes_gangs or self.pod_arrived or self.selectors or self.teams or self.reclaims)

    @property
    def is_under_way(self) -> bool:
        return bool(self.reached or self.passed)

    def after_the_sweep(self) -> "Retry":
        return Retry(pod_arrived=self.pod_reserved, selectors=self.next_selectors)
