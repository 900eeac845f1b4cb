"""The wall clock, which only the agents may read. A simulation has its own, in `streams/steps/cues.py`."""

import time

from streams.model.instants import format_time
from streams.steps.cues import Simulated


def now() -> int:
    return time.time_ns() // 1000


def now_in(simulated: Simulated | None) -> int:
    """The time of a pipeline."""
    return simulated.cue.time if simulated else now()


def now_text() -> str:
    return format_time(now())
