"""The stand-in for an object that is too large to pass on.

It keeps the object's identity and node, and has a text where every reader expects a mapping. So every release takes
it for an unreadable object, and errs on the safe side: a bound pod fences its node, and a pending one is not placed.
"""

from connectors.kubernetes.slices import SLICE
from connectors.kubernetes.trimming import Json

_TOO_LARGE = "too large for"  # Stand-ins that earlier releases stored begin so too, and go on with "Kafka".
_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp", "deletionTimestamp")


def stand_in(item: Json, size: int, limit: int, measured: str = "its scheduling fields") -> Json:
    cause = f"{_TOO_LARGE} the topics: {measured} take {size} bytes, and the limit on a record allows {limit}"
    return _part(item, "apiVersion", "kind") | {
        "metadata": _part(item.get("metadata"), *_IDENTITY) | {"labels": cause, "annotations": cause},
        "spec": _spec(item, cause),
        "status": _part(item.get("status"), "phase", "nodeName"),
    }


def why_too_large(item: Json) -> str:
    """The cause that a stand-in carries, or "" for any other object. Trimming leaves each kind one of its copies."""
    spec, metadata = item.get("spec"), item.get("metadata")
    for text in (spec, *_part(spec, "devices").values(), *_part(metadata, "labels").values()):
        if isinstance(text, str) and text.startswith(_TOO_LARGE):
            return text
    return ""


def _spec(item: Json, cause: str) -> Json | str:
    if item["kind"] == SLICE:
        return _part(item.get("spec"), "nodeName", "driver", "pool") | {"devices": cause}
    return _part(item.get("spec"), "nodeName", "schedulerName") if item["kind"] == "Pod" else cause


def _part(section: object, *keys: str) -> Json:
    return {key: section[key] for key in keys if key in section} if isinstance(section, dict) else {}
