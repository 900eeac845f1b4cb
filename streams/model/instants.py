"""Times, held as whole microseconds since 1970."""

from datetime import UTC, datetime, timedelta

from streams.model.fields import Invalid, shown

SECOND = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def read_time(value: object, field: str) -> int:
    return time_of(read_moment(value, field))


def time_of(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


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
    precision = "microseconds" if time % 1000 else "milliseconds" if time % SECOND else "seconds"
    return (_EPOCH + time * _MICROSECOND).isoformat(timespec=precision).replace("+00:00", "Z")
