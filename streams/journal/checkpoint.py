"""How far the allocation agent has got. It is committed with the state that it describes."""

from dataclasses import asdict, dataclass, field

from connectors.kafka.messages import TOPIC_OF_KIND, Mark
from streams.model.fields import Json

KEY = "checkpoint"
POLICY_KEY = "policy"  # another row that is the agent's, and not the engine's


@dataclass(slots=True)
class Checkpoint:
    offsets: dict[str, int] = field(default_factory=dict)  # the next to read, by input topic
    synced: dict[str, str | None] = field(default_factory=dict)  # by kind, the term in which it was synced
    time: int = 0  # of the latest batch
    caught_up_at: int = 0  # when the input was last read to its end
    snapshot_at: int = 0
    idle: bool = False  # everything up to `offsets` has been decided

    @property
    def all_synced(self) -> bool:
        """In one term, so that no kind is still as an earlier connector left it."""
        terms = {self.synced.get(kind) for kind in TOPIC_OF_KIND}
        return len(terms) == 1 and None not in terms

    def note(self, mark: Mark) -> None:
        self.synced[mark.kind] = mark.term if mark.synced else None

    def to_dict(self) -> Json:
        return asdict(self)
