"""Reads the `state` topic once, for a process that only asks questions."""

from connectors.kafka.broker import Broker
from connectors.kafka.messages import STATE
from connectors.kafka.reading import open_reader, spans_of
from connectors.kafka.topics import require_topic
from connectors.trouble import Misconfigured
from streams.allocation import Engine
from streams.model import Invalid
from streams.steps.state_mirror import StateView


async def read_state(broker: Broker) -> Engine:
    """Merges the last committed state of every partition into one engine."""
    await broker.reach()
    await require_topic(broker, STATE)
    spans, view = await spans_of(broker, STATE, committed=True), StateView()
    async with open_reader(broker, STATE) as reader, broker.watched():
        async for message in reader.until(spans):
            view.take([message])
    try:
        view.load(view.take_rows())
    except Invalid as error:
        raise Misconfigured(f"the topic {broker.name(STATE)} cannot be used: {error}") from None
    return view.engine
