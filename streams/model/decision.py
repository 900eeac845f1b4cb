"""What the engine emits."""

from dataclasses import dataclass
from typing import Any, Literal

import orjson

from streams.model.fields import Invalid, mapping

FORMAT_VERSION = 1

DecisionType = Literal["reserve", "unreserve", "unschedulable", "evict"]
PREEMPT, RECLAIM, HALF_BOUND, OVERRUN = "preempt", "reclaim", "half-bound", "overrun"  # reasons of an `evict`
OVER_QUOTA = "over-quota"  # the reason of an `unschedulable` that a quota keeps waiting, however many nodes there are

GANG_NOT_READY = "gang-not-ready"  # the reason of an `unschedulable` whose gang no new node would start

_JSON_NAMES = {
    "claim_uids": "claimUids",
    "for_pod": "for",
    "dry_run": "dryRun",
    "held_for": "heldFor",
    "held_until": "heldUntil",
    "nominated_node": "nominatedNode",
}


@dataclass(frozen=True, kw_only=True)
class Decision:
    """One line of a decisions file. Fields that its type does not have are None."""

    id: str
    type: DecisionType
    time: str
    pool: str
    pod: str
    uid: str
    node: str | None = None
    devices: dict[str, list[dict[str, Any]]] | None = None
    alignment: str | None = None
    volumes: dict[str, str | None] | None = None
    gang: str | None = None
    claims: dict[str, dict[str, Any]] | None = None
    claim_uids: dict[str, str] | None = None  # `claimUids` in JSON
    reason: str | None = None
    message: str | None = None
    rejections: dict[str, int] | None = None
    for_pod: str | None = None  # `for` in JSON
    to: str | None = None
    dry_run: bool | None = None  # `dryRun` in JSON
    plan: str | None = None
    moves: int | None = None
    deadline: str | None = None
    scheduler: str | None = None
    held_for: list[dict[str, str]] | None = None  # `heldFor` in JSON
    held_until: str | None = None  # `heldUntil` in JSON
    nominated_node: str | None = None  # `nominatedNode` in JSON

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self)
        given = {key: fields[name] for name, key in _KEYS if name in fields and fields[name] is not None}
        return {"v": FORMAT_VERSION} | given

    @staticmethod
    def from_json(line: bytes) -> "Decision":
        """Ignores fields that a later release may add. Raises ValueError if the value is not a decision."""
        fields = mapping(orjson.loads(line), "a decision")
        for name in ("id", "type", "time", "pool", "pod", "uid"):
            if not isinstance(fields.get(name), str):
                raise Invalid(f"a decision needs the text field {name}")
        return new_decision(**{name: fields[key] for name, key in _KEYS if key in fields})

    def to_json(self) -> bytes:
        return orjson.dumps(self.to_dict())


def new_decision(**fields: Any) -> Decision:
    """Sets only these fields. The constructor of a frozen class sets all, one by one, which takes far longer."""
    decision = object.__new__(Decision)
    object.__setattr__(decision, "__dict__", fields)
    return decision


_KEYS = [(name, _JSON_NAMES.get(name, name)) for name in Decision.__dataclass_fields__]
