"""Questions about a running pipeline."""

import os
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from datetime import timedelta
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from connectors.kafka.broker import Broker
from connectors.kafka.messages import JOURNAL, STATE
from connectors.kafka.topics import require_topic
from connectors.logs.cursor import Fetched
from connectors.logs.problems import InputError
from connectors.trouble import Misconfigured, log
from streams.agents.clock import now
from streams.agents.state_reading import read_state
from streams.allocation import Engine
from streams.inspection.explainer import NoSuchPod, explain, pod_named, with_estimate
from streams.inspection.explanation import Explanation
from streams.model.instants import SECOND, microseconds, moment_of
from topostream import api, recording
from topostream.service import serve
from topostream.web.live_source import LiveSource
from topostream.web.server import serve_page, serve_until_cancelled

_Result = TypeVar("_Result")


def time_ago(duration: timedelta) -> int:
    return now() - microseconds(duration)


@contextmanager
def journal_of(broker: Broker, since: int | None) -> Iterator[list[str]]:
    """Saves the journal to a temporary file, and gives that as a command's input."""
    with TemporaryDirectory() as folder:
        path = os.path.join(folder, broker.name(JOURNAL))
        _fetched(broker, recording.record_journal(broker, path, since))
        yield [Fetched(path, broker.name(JOURNAL))]


def explain_live(broker: Broker, pod: str) -> Explanation:
    """Explains from the state topic. The journal is read only for why a node was chosen, or for a pod that ended."""
    engine = _fetched(broker, read_state(broker))
    try:
        info = pod_named(engine, pod)
    except NoSuchPod:
        with journal_of(broker, None) as paths:
            return api.explain(pod, paths)
    placement = None
    if info.grant:
        with suppress(NoSuchPod, InputError, Misconfigured), journal_of(broker, info.reserved_at) as paths:
            placement = api.explain(info.pod.full_name, paths, at=moment_of(info.reserved_at)).placement
    # Replaying may give another choice if another release wrote the journal, or its start has expired.
    agrees = placement and info.grant and (placement.decision, placement.node) == (info.decision, info.grant.node)
    found = explain(engine, info, time := now(), placement if agrees and placement and placement.decided_by else None)
    return with_estimate(found, engine, time)


def present_state(broker: Broker) -> tuple[Engine, int]:
    """With the time."""
    return _fetched(broker, read_state(broker)), now() // SECOND * SECOND


async def serve_live(broker: Broker, listen: str | None, announce: Callable[[str], object]) -> None:
    await broker.reach_once()
    await require_topic(broker, STATE)
    async with aclosing(LiveSource(broker)) as source, broker.watched():
        await serve_until_cancelled(source, listen, announce)


async def beside_its_page(run: Callable[[], Awaitable[None]], broker: Broker, listen: str | None) -> None:
    async with aclosing(LiveSource(broker)) as source, serve_page(source, listen, "--page") as url:
        log.info("the page is at %s", url)
        await run()


def _fetched(broker: Broker, fetching: Coroutine[Any, Any, _Result]) -> _Result:
    async def fetch() -> _Result:
        with closing(fetching):
            await broker.reach_once()
            return await fetching

    if (result := serve(fetch())) is None:
        raise KeyboardInterrupt
    return result
