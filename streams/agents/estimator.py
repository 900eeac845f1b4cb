"""A process that makes one forecast from the `state` topic, and prints it. The binder starts it.

In a thread, a forecast would take turns with the engine for the interpreter.
"""

import asyncio
import sys

import orjson

from connectors.stores import store_at
from connectors.topics.store import TopicStore
from streams.agents.clock import now
from streams.agents.state_reading import read_state
from streams.inspection.estimates.forecast import forecast
from streams.steps.estimate_notices import notice_of


async def _print_notices(store: TopicStore) -> None:
    await store.reach(once=True)  # If Kafka is down, it must not wait on after the binder has gone.
    estimates = forecast(await read_state(store), now())
    sys.stdout.buffer.write(orjson.dumps({uid: tuple(notice_of(each)) for uid, each in estimates.items()}))


if __name__ == "__main__":
    flag, value, prefix = sys.argv[1:]
    asyncio.run(_print_notices(store_at(flag, value, prefix)))
