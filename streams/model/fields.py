"""Typed access to the fields of a Kubernetes object.

A missing or null field is its type's zero value, as in Go. Numbers and booleans may be spelled as
text and the reverse, because YAML leaves the quotes to the writer.
"""

import re
from collections.abc import Sequence
from typing import Any

import orjson

Json = dict[str, Any]

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_INTEGER_BOUND = 10**18
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Invalid(ValueError):
    """An error in the input, and not a bug of ours. The message names the field."""


def shown(value: object) -> str:
    """Shortens a value for a message. A list or object is not shown, since it may hold a secret."""
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    spelled = repr(value)
    return spelled if len(spelled) <= 60 else spelled[:57] + "..."


def mapping(value: object, field: str) -> Json:
    if isinstance(value, dict):
        return value
    if value is None:
        return {}
    raise Invalid(f"{field} must be a mapping, not {shown(value)}")


def sequence(value: object, field: str) -> list[Any]:
    if isinstance(value, list):
        return value
    if value is None:
        return []
    raise Invalid(f"{field} must be a list, not {shown(value)}")


def mappings(value: object, field: str) -> list[Json]:
    if value is None:
        return []
    return [item if type(item) is dict else mapping(item, f"each of {field}") for item in sequence(value, field)]


def text(value: object, field: str) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value).lower()
    raise Invalid(f"{field} must be text, not {shown(value)}; put it in quotes")


def texts(value: object, field: str) -> dict[str, str]:
    if not (given := mapping(value, field)):
        return {}
    return {key: item if type(item) is str else text(item, f"{field}[{key}]") for key, item in given.items()}


def text_list(value: object, field: str) -> tuple[str, ...]:
    return tuple(text(item, f"each of {field}") for item in sequence(value, field))


def one_of(value: object, field: str, allowed: Sequence[str]) -> str:
    """One of the allowed words, or "" if the field is not set."""
    word = text(value, field)
    if word and word not in allowed:
        raise Invalid(f"{field} must be one of {', '.join(allowed)}, not {shown(word)}")
    return word


def known_keys(given: Json, field: str, *keys: str) -> Json:
    """Matches keys without regard to case, as Go does. An unknown key is an error, since it may be a constraint."""
    known = {key.lower(): key for key in keys}
    return {one_of(known.get(key.lower(), key), f"a key of {field}", keys): value for key, value in given.items()}


def as_integer(value: object) -> int | None:
    spelled = str(value) if type(value) in (int, str) else ""
    return int(spelled) if spelled and _INTEGER.fullmatch(spelled) else None


def integer(value: object, field: str) -> int:
    if type(value) is int and -_INTEGER_BOUND < value < _INTEGER_BOUND:
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    number = 0 if value is None else as_integer(value)
    if number is None:
        raise Invalid(f"{field} must be a whole number, not {shown(value)}")
    return number


def flag(value: object, field: str) -> bool:
    if value is None or isinstance(value, bool):
        return bool(value)
    if isinstance(value, str) and value.lower() in _FLAGS:
        return _FLAGS[value.lower()]
    raise Invalid(f"{field} must be true or false, not {shown(value)}")


def object_name(metadata: Json) -> str:
    name = text(metadata.get("name"), "metadata.name")
    if not name:
        raise Invalid("metadata.name is missing")
    if "\N{REPLACEMENT CHARACTER}" in name:
        raise Invalid("metadata.name is not valid UTF-8")
    return name


def embedded(annotation: str, field: str) -> Json:
    """The JSON object inside an annotation."""
    try:
        return mapping(orjson.loads(annotation), field)
    except orjson.JSONDecodeError as error:
        raise Invalid(f"{field} is not valid JSON ({error.msg} at character {error.pos + 1})") from None


def dig(item: object, *path: str) -> Any:
    """The value at a path, or None. It is safe on a malformed object."""
    for key in path:
        item = item.get(key) if isinstance(item, dict) else None
    return item


def frozen(item: object) -> bytes:
    """Serializes an object compactly, since it is kept for as long as the cluster has it."""
    # orjson's result keeps its whole working buffer, so it is copied to the exact size.
    return bytes(memoryview(orjson.dumps(item)))
