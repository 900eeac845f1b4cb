"""Reads the `state` topic once, for a process that only asks questions."""

from contextlib import suppress

from connectors.topics.messages import STATE, BadMessage, json_object
from connectors.topics.store import TopicStore
from connectors.trouble import Misconfigured
from streams.allocation import Engine
from streams.model import Invalid
from streams.steps import checkpoint
from streams.steps.checkpoint import Checkpoint
from streams.steps.cues import TERM_PREFIX, Simulated
from streams.steps.state_mirror import StateView


async def read_state(store: TopicStore) -> Engine:
    return (await read_view(store)).engine


async def read_view(store: TopicStore) -> StateView:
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
    return view


async def read_simulation(store: TopicStore) -> Simulated | None:
    try:
        await store.require(STATE)
    except Misconfigured:
        return None  # A user may have the right to read the journal alone.
    return (await last_checkpoint(store)).simulated


async def last_checkpoint(store: TopicStore, partition: int = 0) -> Checkpoint:
    """It is cheap to find, since it ends each transaction."""
    span = (await store.spans_in(partition, [STATE], committed=True))[STATE]
    # On Kafka a marker follows the checkpoint, and then perhaps a transaction that was aborted.
    for start in (max(span.start, span.stop - 2), span.start) if span else ():
        async with store.reader(STATE, [partition]) as reader:
            reader.seek({partition: start})
            found = [each async for each in reader.until({partition: span}) if each.key == checkpoint.KEY]
        if found:
            with suppress(BadMessage, Invalid):
                return checkpoint.read_checkpoint(json_object(found[-1]))
            break
    return Checkpoint()


async def refuse_a_simulation(store: TopicStore) -> None:
    """A real cluster would inherit its past use and its mix, and the binder would carry out its decisions."""
    saved = await last_checkpoint(store)
    if saved.simulated or any(term and term.startswith(TERM_PREFIX) for term in saved.synced.values()):
        other = "--prefix" if store.is_shared else "--data or --prefix"
        raise Misconfigured(f"the topics {store.name('*')} hold a simulation; schedule a cluster under another {other}")
