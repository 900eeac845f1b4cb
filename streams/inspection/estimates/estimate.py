"""The answer to "when?" about one waiting pod. docs/json.md describes each field."""

from dataclasses import dataclass

# What an estimate can rest on.
LIMITS, PREDICTIONS, PAST_RUNS = "limits", "predictions", "past-runs"
ARRIVALS, TERMINATIONS = "arrivals", "terminations"
# Why there may be none.
NOTHING_KNOWN, UNKNOWN_ENDS, SERVICES = "nothing-known", "unknown-ends", "services"
NEVER_FITS, TOO_FAR, NOT_QUEUED, TOO_NEW = "never-fits", "too-far", "not-queued", "too-new"


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    place: int | None = None  # in its pool's queue, from 1; a gang has that of its first member
    queue_length: int | None = None
    start: str | None = None
    earliest: str | None = None
    latest: str | None = None  # None beside a `start` means that the range has no known end
    seconds_left: float | None = None  # until `start`
    node: str | None = None  # where it starts in the forecast that gave `start`
    after: tuple[str, ...] = ()  # the last pods to leave the nodes of the pod or its gang before then
    job_deadline: str | None = None  # when Kubernetes ends its Job, if that is no later than `start`
    rests_on: tuple[str, ...] = ()
    unknown: str | None = None  # why there is no `start`
    message: str = ""
