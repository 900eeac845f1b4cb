"""The taints that keep other schedulers off a node while room on it is held for one of our pods.

The key names that pod by its UID. The value is when the hold ends, in seconds since 1970.
"""

from typing import Any

from connectors.kubernetes.trimming import Json

OUR_TAINTS = "ourTaints"  # the key under which a watched Node has the taints that trimming took out

_PREFIX = "held.topostream/"


def taint_for(uid: str, until: int) -> Json:
    return {"key": _PREFIX + uid, "value": str(until), "effect": "NoSchedule"}


def holder_of(taint: Any) -> str:
    """The UID that one of our taints names, or "" for any other taint."""
    key = taint.get("key") if isinstance(taint, dict) else None
    return key.removeprefix(_PREFIX) if isinstance(key, str) and key.startswith(_PREFIX) else ""


def our_taints(item: Json) -> dict[str, int]:
    """When each of a Node's holds ends, by UID. A value that someone has spoiled counts as past."""
    taints = item.get("spec", {}).get("taints") or ()
    values = {uid: each.get("value", "") for each in taints if (uid := holder_of(each))}
    return {uid: int(value) if value.isdecimal() else 0 for uid, value in values.items()}


def without_our_taints(spec: Any) -> Any:
    """The engine has its holds, and must not be kept off the node by them."""
    taints = spec.get("taints") if isinstance(spec, dict) else None
    if not isinstance(taints, list) or not any(map(holder_of, taints)):
        return spec
    rest = {key: value for key, value in spec.items() if key != "taints"}
    return rest | {"taints": others} if (others := [each for each in taints if not holder_of(each)]) else rest
