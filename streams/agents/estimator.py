"""A process that makes one forecast from the `state` topic, and prints it. The binder starts it.

In a thread, a forecast would take turns with the engine for the interpreter.
"""

import asyncio
import os
import sys

import orjson

from connectors.kafka.broker import Broker
from connectors.kafka.security import read_security
from streams.agents.clock import now
from streams.agents.state_reading import read_state
from streams.inspection.estimates.forecast import forecast
from streams.steps.estimate_notices import notice_of


async def _print_notices(broker: Broker) -> None:
    await broker.reach_once()  # If Kafka is down, it must not wait on after the binder has gone.
    estimates = forecast(await read_state(broker), now())
    sys.stdout.buffer.write(orjson.dumps({uid: tuple(notice_of(each)) for uid, each in estimates.items()}))


if __name__ == "__main__":
    asyncio.run(_print_notices(Broker(sys.argv[1], sys.argv[2], read_security(os.environ))))
