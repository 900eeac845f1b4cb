"""The wall clock, which only the agents may read."""

import time

from streams.model.instants import format_time


def now() -> int:
    return time.time_ns() // 1000


def now_text() -> str:
    return format_time(now())
