"""Durations as Go writes them, and with days."""

import math
import re
from datetime import timedelta
from fractions import Fraction

from streams.model.fields import Invalid, shown

_MICRO = ("us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s")
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_NANOSECONDS_IN = {"ns": 1, **dict.fromkeys(_MICRO, 10**3), "ms": 10**6} | {
    unit: seconds * 10**9 for unit, seconds in _SECONDS_IN.items()
}
_PART = re.compile(rf"([0-9]{{1,8}}(?:\.[0-9]*)?|\.[0-9]+) ?({'|'.join(_NANOSECONDS_IN)}) ?")


def read_duration(value: object) -> timedelta:
    """The error message does not name the field; the caller adds that."""
    if isinstance(value, timedelta):
        return value
    if value in (0, "0"):
        return timedelta()
    if not isinstance(value, str) or not 0 < len(value) <= 40 or _PART.sub("", value):
        raise Invalid(f"must be a duration with a unit, such as 90s, 10m or 1h30m, not {shown(value)}")
    nanoseconds = sum(Fraction(number) * _NANOSECONDS_IN[unit] for number, unit in _PART.findall(value))
    # Rounded up, since 0 often means a default or no limit.
    return timedelta(microseconds=math.ceil(Fraction(nanoseconds, 1000)))
