"""An estimate in words."""

from dataclasses import replace

from streams.inspection.estimates import estimate as terms
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.words import describe_seconds

_BASES = {
    terms.LIMITS: "declared time limits",
    terms.PREDICTIONS: "predicted running times",
    terms.PAST_RUNS: "how long past pods ran",
    terms.TERMINATIONS: "the grace periods of pods that are leaving",
    terms.ARRIVALS: "new pods coming as they did in the last hour",
}
_WHY_UNKNOWN = {
    terms.NOTHING_KNOWN: "no running pod has a time limit, and too few have been seen to end",
    terms.UNKNOWN_ENDS: "it waits for pods that have no time limit or past runs, or have outrun them",
    terms.SERVICES: "it waits for pods of services, which do not end by themselves",
    terms.NEVER_FITS: "it would not start even if the running pods ended",
    terms.TOO_FAR: "it is further off than the forecast reaches",
    terms.NOT_QUEUED: "it is not in the queue",
    terms.TOO_NEW: "it came after the last forecast, and the next is not yet due",
}


def worded(estimate: Estimate) -> Estimate:
    return replace(estimate, message=in_words(estimate))


def without_start(reason: str) -> Estimate:
    return worded(Estimate(unknown=reason))


def in_words(estimate: Estimate, stays_true: bool = False) -> str:
    """With `stays_true` it leaves out the time that is left, for a text that is read later."""
    words = _about_its_start(estimate, stays_true)
    if deadline := estimate.job_deadline:
        words += f" But its Job's activeDeadlineSeconds is over at {deadline}, so the Job may fail before it starts."
    return words


def _about_its_start(estimate: Estimate, stays_true: bool) -> str:
    start, earliest, latest = estimate.start, estimate.earliest, estimate.latest
    if estimate.unknown:
        return f"Its start is unknown: {_WHY_UNKNOWN[estimate.unknown]}."
    if not (estimate.seconds_left or stays_true) and start == latest:
        return "It is expected to start now."
    left = "" if stays_true else f" (in {describe_seconds(estimate.seconds_left or 0)})"
    *others, last = [words for basis, words in _BASES.items() if basis in estimate.rests_on] or ["the present queue"]
    basis = f"That rests on {', '.join(others)}{' and ' * bool(others)}{last}."
    if goes_by_limits(estimate.rests_on):
        caveat = "It may start sooner if pods end early, or later if new ones go ahead of it."
        return f"It is expected to start by {start}{left}. {basis} {caveat}"
    span = f", probably between {earliest} and {latest}" if latest else ", but perhaps much later"
    return f"It is expected to start at about {start}{left}{span * (earliest != latest)}. {basis}"


def goes_by_limits(rests_on: tuple[str, ...]) -> bool:
    """A limit or a grace period says only when a pod will have ended, and not how much sooner it may."""
    return bool(ends := set(rests_on) - {terms.ARRIVALS}) and ends <= {terms.LIMITS, terms.TERMINATIONS}
