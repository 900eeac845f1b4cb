"""Durations as Go writes them, and with days."""

import re
from datetime import timedelta

from streams.model.fields import Invalid, shown

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"([0-9]{1,8}(?:\.[0-9]{1,6})?) ?(ms|s|m|h|d) ?")


def read_duration(value: object) -> timedelta:
    """The message leaves it to the caller to name the field."""
    if isinstance(value, timedelta):
        return value
    if value in (0, "0"):
        return timedelta()
    if not isinstance(value, str) or not 0 < len(value) <= 40 or _PART.sub("", value):
        raise Invalid(f"must be a duration with a unit, such as 90s, 10m or 1h30m, not {shown(value)}")
    return timedelta(seconds=sum(float(number) * _SECONDS_IN[unit] for number, unit in _PART.findall(value)))
