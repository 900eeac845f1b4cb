"""What the engine emits."""

from dataclasses import dataclass
from typing import Any, Literal

import orjson

from streams.model.fields import Invalid, mapping

FORMAT_VERSION = 1

DecisionType = Literal["reserve", "unreserve", "unschedulable"]


@dataclass(frozen=True, slots=True, kw_only=True)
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
    reason: str | None = None
    message: str | None = None
    rejections: dict[str, int] | None = None

    def to_dict(self) -> dict[str, Any]:
        fields = {name: value for name in self.__slots__ if (value := getattr(self, name)) is not None}
        return {"v": FORMAT_VERSION} | fields

    @staticmethod
    def from_json(line: bytes) -> "Decision":
        """Fields that a later release adds are passed over. Raises ValueError if it is no decision."""
        fields = mapping(orjson.loads(line), "a decision")
        for name in ("id", "type", "time", "pool", "pod", "uid"):
            if not isinstance(fields.get(name), str):
                raise Invalid(f"a decision needs the text field {name}")
        return Decision(**{name: fields[name] for name in Decision.__slots__ if name in fields})

    def to_json(self) -> bytes:
        return orjson.dumps(self.to_dict())
