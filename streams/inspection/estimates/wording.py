"""An estimate in words."""

from dataclasses import replace

from streams.inspection.estimates import estimate as terms
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.words import describe_seconds
from streams.model.instants import format_time

_BASES = {
    terms.LIMITS: "declared time limits",
    terms.PREDICTIONS: "predicted running times",
    terms.PAST_RUNS: "how long past pods ran",
    terms.TERMINATIONS: "the grace periods of pods that are leaving",
    terms.ARRIVALS: "new pods coming as they have of late",
}
_WHY_UNKNOWN = {
    terms.UNKNOWN_ENDS: "it waits for pods that have no time limit to go by, and too few past runs",
    terms.SERVICES: "it waits for pods of services, which do not end by themselves",
    terms.NEVER_FITS: "it would not start even if the running pods ended",
    terms.TOO_FAR: "it had not started by the time at which the forecast stops",
}


def worded(estimate: Estimate, now: int) -> Estimate:
    return replace(estimate, message=_message(estimate, format_time(now)))


def _message(estimate: Estimate, now: str) -> str:
    if estimate.unknown:
        return f"Its start is unknown: {_WHY_UNKNOWN[estimate.unknown]}."
    if estimate.start == now == estimate.latest:
        return "It is expected to start now."
    left = f"in {describe_seconds(estimate.seconds_left or 0)}"
    *others, last = [words for basis, words in _BASES.items() if basis in estimate.rests_on] or ["the engine's timers"]
    basis = f"That rests on {', '.join(others)}{' and ' * bool(others)}{last}."
    if estimate.earliest == now and terms.LIMITS in estimate.rests_on:
        caveat = "It may start sooner if pods end early, or later if new ones go ahead of it."
        return f"It is expected to start by {estimate.start}, {left}. {basis} {caveat}"
    span = f"between {estimate.earliest} and {estimate.latest}" if estimate.latest else "and perhaps much later"
    span = "" if estimate.earliest == estimate.latest else f", {span}"
    return f"It is expected to start at about {estimate.start}, {left}{span}. {basis}"
