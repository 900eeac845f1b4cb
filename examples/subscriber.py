import asyncio
import contextlib
import json
import sys

from aiokafka import AIOKafkaConsumer


async def main(brokers="127.0.0.1:9092", topic="topostream.decisions"):
    options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
    async with AIOKafkaConsumer(topic, bootstrap_servers=brokers, **options) as consumer:
        async for record in consumer:
            decision = json.loads(record.value)
            print(decision["type"], decision["pod"], decision.get("node", ""), flush=True)


with contextlib.suppress(KeyboardInterrupt):
    asyncio.run(main(*sys.argv[1:]))
