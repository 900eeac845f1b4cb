"""Times, held as whole microseconds since 1970."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

from streams.model.fields import Invalid, shown

SECOND = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST, _LAST = ((end.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND for end in (datetime.min, datetime.max))


def read_time(value: object, field: str) -> int:
    return time_of(read_moment(value, field))


def time_of(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def moment_of(time: int) -> datetime:
    return _EPOCH + _in_calendar(time) * _MICROSECOND


def read_moment(value: object, field: str) -> datetime:
    try:
        moment = datetime.fromisoformat(value.strip().upper() if isinstance(value, str) else "")
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
    except (ValueError, OverflowError):
        raise Invalid(f"{field} must be a time such as 2026-01-01T00:00:05Z, not {shown(value)}") from None
    raise Invalid(f"{field} {shown(value)} has no time zone; end it with Z or an offset")


def microseconds(duration: timedelta) -> int:
    return duration // _MICROSECOND


def format_time(time: int) -> str:
    second, part = divmod(_in_calendar(time), SECOND)
    fraction = f".{part:06}" if part % 1000 else f".{part // 1000:03}" if part else ""
    return f"{_format_second(second)}{fraction}Z"


def _in_calendar(time: int) -> int:
    """Clamps a time, since a timer that starts at a valid time may expire after the year 9999."""
    return min(max(time, _FIRST), _LAST)


@lru_cache(maxsize=16)
def _format_second(second: int) -> str:
    day, of_day = divmod(second, 86_400)
    return f"{_format_day(day)}T{of_day // 3600:02}:{of_day // 60 % 60:02}:{of_day % 60:02}"


@lru_cache(maxsize=16)
def _format_day(day: int) -> str:
    return (_EPOCH + timedelta(days=day)).date().isoformat()
