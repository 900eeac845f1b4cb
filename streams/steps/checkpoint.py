"""How far the allocation agent has got. It is committed with the state that it describes."""

from dataclasses import asdict, dataclass, field

from pydantic import TypeAdapter, ValidationError

from connectors.topics.messages import POOLED_KINDS, TOPIC_OF_KIND, Mark
from streams.model import Invalid, Json
from streams.steps.cues import Simulated

KEY = "checkpoint"
POLICY_KEY = "policy"  # Like the checkpoint, this row belongs to the agent and not to the engine.
# The connectors of an earlier release know no other kinds, and an upgrade must not stop while they still lead.
_MARKED_BY_EVERY_RELEASE = frozenset(
    (
        *("Node", "Device", "Pod", "Namespace", "Reservation", "PodGroup", "ClusterNetworkTopology"),
        *("PersistentVolumeClaim", "PersistentVolume", "StorageClass"),
        *("PodDisruptionBudget", "ReplicaSet", "StatefulSet", "Job"),
    )
)

# These are the keys of the stored row, so the fields cannot be renamed.
_STORED_FIELDS = (
    *("offsets", "synced", "written_at", "decisions_end", "time", "caught_up_at", "snapshot_at", "idle"),
    *("object_limit", "reads_dra", "reads_quotas", "knows_ends", "journal_bytes", "heard_at"),
)


@dataclass(slots=True)
class Checkpoint:
    offsets: dict[str, int] = field(default_factory=dict)  # the next to read, by input topic
    synced: dict[str, str | None] = field(default_factory=dict)  # by kind: the term in which it was synced
    written_at: dict[str, float] = field(default_factory=dict)  # by input topic: the time of the last record read
    decisions_end: int = 0  # the decisions topic reaches at least this offset
    time: int = 0  # the time of the latest batch
    caught_up_at: int = 0  # when the input was last read to its end
    heard_at: int = 0  # the state has what the connectors had published by then; an earlier release drops this key
    snapshot_at: int = 0
    journal_bytes: int = 0  # written since that snapshot
    idle: bool = False  # everything up to `offsets` has been decided
    object_limit: int = 0  # larger objects were read as stand-ins; 0 if that is not known
    reads_dra: bool = False  # an earlier release drops this key, and skips the objects of DRA
    reads_quotas: bool = False  # likewise
    knows_ends: bool = False  # some pod has a time limit or past runs, so starts are worth estimating
    simulated: Simulated | None = None  # The times above stay on the wall clock, as the topics' retention does.

    @property
    def all_synced(self) -> bool:
        """Whether all kinds were synced in the same term, so that none is left over from an earlier connector."""
        kinds = (kind for kind in TOPIC_OF_KIND if kind in _MARKED_BY_EVERY_RELEASE or kind in self.synced)
        leaders = {(self.synced.get(kind) or "").partition(".")[0] for kind in kinds}
        saw_the_same_moves = (
            len({self.synced.get(kind) for kind in _MARKED_BY_EVERY_RELEASE.intersection(POOLED_KINDS)}) == 1
        )
        return len(leaders) == 1 and "" not in leaders and saw_the_same_moves

    def note(self, mark: Mark) -> None:
        self.synced[mark.kind] = mark.term if mark.synced else None

    def to_dict(self) -> Json:
        row = {name: getattr(self, name) for name in _STORED_FIELDS}
        return row | {"simulated": asdict(self.simulated)} if self.simulated else row


_CHECKPOINT = TypeAdapter(Checkpoint)


def read_checkpoint(row: Json | None) -> Checkpoint:
    if not row or "offsets" not in row:
        raise Invalid("its checkpoint is missing")
    try:
        return _CHECKPOINT.validate_python(row)
    except ValidationError as error:
        raise Invalid(f"its checkpoint is damaged ({error.errors()[0]['msg']})") from None
