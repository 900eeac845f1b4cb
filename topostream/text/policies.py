"""Says which policy a report was made under, since it is read without the command that made it."""

import json
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from pydantic import BaseModel

from streams.inspection.words import describe_seconds, some
from streams.model import Policy
from topostream.text.layout import Section


def describe_policy(policy: Policy | None, origin: str | None = None) -> str:
    """A file may change later, so the keys that differ from their defaults are given too."""
    changes = "; ".join(_changes(policy, Policy())) if policy else ""
    settings = f"the defaults, except {changes}" if changes else "the defaults"
    return f"{origin}: {settings}" if origin else settings


def policy_section(policy: Policy | None, origin: str | None, remark: str = "") -> Section:
    return Section("Policy", None, [("-", line) for line in (describe_policy(policy, origin), remark) if line])


def _changes(section: BaseModel, usual: BaseModel | None, prefix: str = "") -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value, default = getattr(section, name), getattr(usual, name, None)
        if isinstance(value, BaseModel):
            yield from _changes(value, default, f"{prefix}{field.alias}.")
        elif value != default:
            yield f"{prefix}{field.alias}: {_describe_value(value)}"


def _describe_value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{some([_describe_value(each) for each in value]) if value else ''}]"
    if isinstance(value, BaseModel):  # The first key of a list's entry names it.
        return _describe_value(next(iter(value))[1])
    if isinstance(value, timedelta):
        return describe_seconds(value.total_seconds())
    return value if isinstance(value, str) else json.dumps(value, default=str)
