"""What a pod's owner should know about backfill."""

from collections.abc import Iterator

from streams.allocation import PodInfo, State
from streams.model.instants import format_time


def about_backfill(state: State, info: PodInfo, now: int) -> Iterator[str]:
    if (terms := info.backfilled) and info.grant:
        ground = "its time limit" if terms.limit else "the last runs of its kind"
        yield f"It was backfilled into room that was held for another job, by {ground}."
        if terms.may_be_evicted and not state.is_leaving(info.pod):
            yield f"It is evicted if it outruns that limit, but not before {format_time(terms.until)}."
    history = state.run_times.history_of(info.pod) if state.is_pending(info) else None
    if history and now < history.doubted_until:
        yield (
            f"It is not backfilled before {format_time(history.doubted_until)}, "
            "since a pod of its kind outran its limit in held room."
        )
