"""The answer to "when?" about one waiting pod. docs/estimates.md describes each field."""

from dataclasses import dataclass

# What an estimate can rest on.
LIMITS, PREDICTIONS, PAST_RUNS, ARRIVALS, TERMINATIONS = (
    "limits",
    "predictions",
    "past-runs",
    "arrivals",
    "terminations",
)
# Why there may be none.
UNKNOWN_ENDS, SERVICES, NEVER_FITS, TOO_FAR = "unknown-ends", "services", "never-fits", "too-far"


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    place: int  # in its pool's queue, from 1; a gang has that of its first member
    queue_length: int
    start: str | None = None
    earliest: str | None = None
    latest: str | None = None  # None beside a `start` means that the range has no known end
    seconds_left: float | None = None  # until `start`
    node: str | None = None  # where it starts in the forecast that gave `start`
    after: tuple[str, ...] = ()  # the last pods to leave the nodes of the pod or its gang before then
    rests_on: tuple[str, ...] = ()
    unknown: str | None = None  # why there is no `start`
    message: str = ""
