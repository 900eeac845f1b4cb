"""Questions about a running pipeline."""

import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from datetime import timedelta
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar

from connectors.logs.cursor import Fetched
from connectors.logs.problems import InputError
from connectors.topics.messages import JOURNAL, STATE
from connectors.topics.store import TopicStore
from connectors.trouble import Misconfigured, described, log
from streams.agents.clock import now, now_in
from streams.agents.state_reading import read_simulation, read_view
from streams.inspection.all_partitions import engine_with
from streams.inspection.explainer import NoSuchPod, explain, pod_named, with_estimate
from streams.inspection.explanation import Explanation
from streams.model.instants import SECOND, format_time, microseconds, moment_of
from streams.steps.state_mirror import StateView
from topostream import recording
from topostream.service import serve
from topostream.web.live_source import LiveSource
from topostream.web.server import serve_page, serve_until_cancelled

if TYPE_CHECKING:
    from streams.agents.worker import Worker

_Result = TypeVar("_Result")


def time_ago(store: TopicStore, duration: timedelta) -> int:
    async def present() -> int:
        return now_in(await read_simulation(store))

    return _fetched(store, present(), warns=False) - microseconds(duration)


@contextmanager
def journal_of(store: TopicStore, since: int | None) -> Iterator[list[str]]:
    """Saves the journal to a temporary file, and gives that as a command's input."""
    with TemporaryDirectory() as folder:
        path = os.path.join(folder, store.name(JOURNAL))
        _fetched(store, recording.record_journal(store, path, since))
        yield [Fetched(path, store.name(JOURNAL))]


def explain_live(store: TopicStore, pod: str) -> Explanation:
    """Explains from the state topic. The journal is read only for why a node was chosen, or for a pod that ended."""
    from topostream import api  # Imported here, so that `run` starts faster.

    view = _read_state(store)
    try:
        uid = pod_named(view.engine, pod).pod.uid
    except NoSuchPod:
        with journal_of(store, None) as paths:
            return api.explain(pod, paths)
    engine = engine_with(view.engines(), uid)
    info, placement = engine.state.pods[uid], None
    if info.grant:
        with suppress(NoSuchPod, InputError, Misconfigured), journal_of(store, info.reserved_at) as paths:
            placement = api.explain(info.pod.full_name, paths, at=moment_of(info.reserved_at)).placement
    # Replaying may give another choice if another release wrote the journal, or its start has expired.
    agrees = placement and info.grant and (placement.decision, placement.node) == (info.decision, info.grant.node)
    time, placement = now_in(view.simulated), placement if agrees and placement and placement.decided_by else None
    found = explain(engine, info, time, placement, is_live=not view.simulated, cluster=view.engine)
    return with_estimate(found, engine, time)


def present_state(store: TopicStore) -> tuple[StateView, int]:
    """With the time."""
    view = _read_state(store)
    return view, now_in(view.simulated) // SECOND * SECOND


async def serve_live(store: TopicStore, listen: str | None, announce: Callable[[str], object]) -> None:
    await store.reach(once=True)
    try:
        await store.require(STATE)
    except Misconfigured as error:  # It may have been started before the scheduler.
        log.warning("the page has nothing to show yet: %s", described(error))
    async with aclosing(LiveSource(store)) as source, store.watched():
        await serve_until_cancelled(source, listen, announce)


async def beside_its_page(worker: "Worker", store: TopicStore, listen: str | None) -> None:
    async with aclosing(LiveSource(store, worker.outages)) as source, serve_page(source, listen, "--page") as url:
        log.info("the page is at %s", url)
        await worker.run()


def _read_state(store: TopicStore) -> StateView:
    async def read() -> StateView:
        began, view = now(), await read_view(store)
        as_of, why_stale = view.freshness(len(store.partitions), began)
        if why_stale:
            state = "" if as_of is None else f"this is the state as of {format_time(as_of // SECOND * SECOND)}: "
            log.warning("%s%s", state, store.why_stale() or why_stale)
        return view

    return _fetched(store, read(), warns=False)


def _fetched(store: TopicStore, fetching: Coroutine[Any, Any, _Result], warns: bool = True) -> _Result:
    async def fetch() -> _Result:
        with closing(fetching):
            await store.reach(once=True)
            result = await fetching
            if warns and (stale := store.why_stale()):
                log.warning("%s", stale)
            return result

    if (result := serve(fetch(), store)) is None:
        raise KeyboardInterrupt
    return result
