"""Reads the `state` topic once, for a process that only asks questions."""

from connectors.topics.messages import STATE
from connectors.topics.store import TopicStore
from connectors.trouble import Misconfigured
from streams.allocation import Engine
from streams.model import Invalid
from streams.steps.state_mirror import StateView


async def read_state(store: TopicStore) -> Engine:
    """Merges the last committed state of every partition into one engine."""
    await store.reach()
    await store.require(STATE)
    spans, view = await store.spans_of(STATE, committed=True), StateView()
    async with store.reader(STATE) as reader, store.watched():
        async for message in reader.until(spans):
            view.take([message])
    try:
        view.load(view.take_rows())
    except Invalid as error:
        raise Misconfigured(f"the topic {store.name(STATE)} cannot be used: {error}") from None
    return view.engine
