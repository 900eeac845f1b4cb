"""Stands in for Kubernetes before real workers on real topics, for loads that an API server here could not carry."""

import asyncio
import json
from contextlib import asynccontextmanager

from connectors.kafka.security import Security
from connectors.kafka.store import KafkaStore
from connectors.kubernetes.kinds import trimmed
from connectors.topics.messages import DECISIONS, TOPIC_OF_KIND, topic_kind
from streams.agents.clock import now_text
from streams.steps.router import Router
from tests.support.objects import CORE, GPU, RATIO, RDMA, SAME_PCIE, VF, device, node, pod
from topostream.policy_file import load_policy

ROLES = "--role=topology", "--role=allocation", "--role=descheduler"

_REQUESTS = (
    ({GPU: 1, "cpu": 4}, {}),
    ({CORE: 50, RATIO: 50, "cpu": 2}, {}),
    ({GPU: 2, RDMA: 200, "cpu": 8}, SAME_PCIE),
    ({GPU: 1, RDMA: 1, "cpu": 4}, SAME_PCIE | VF),
)
_SENT_AT_ONCE = 500


def servers(pools, size):
    for pool in range(pools):
        for name in (f"n{pool}-{number}" for number in range(size)):
            for item in node(name, labels={"pool": f"p{pool}"} if pool else {}), device(name):
                item["metadata"]["uid"] = f"{item['kind']}-{name}"
                yield trimmed(item)


def pending(number, pools=1, **options):
    """The pools take turns. On average a pod asks for 1.1 GPUs."""
    request, pool = _REQUESTS[number // pools % len(_REQUESTS)], number % pools
    return trimmed(pod(f"x{number}", *request, nodeSelector={"pool": f"p{pool}"} if pool else {}, **options))


class Feed:
    """It routes with the connectors' own code."""

    def __init__(self, router, writer, reader):
        self.router, self._writer, self._reader = router, writer, reader

    async def sync(self, items):
        for kind in sorted(TOPIC_OF_KIND, key=lambda kind: kind != "Node"):
            await self.send(
                self.router.relisted(kind, [each for each in items if topic_kind(each) == kind], {}, now_text())
            )

    def route(self, event_type, items):
        return self.router.changed([(event_type, item) for item in items], now_text())

    async def send(self, routed):
        for first in range(0, max(map(len, routed.values()), default=0), _SENT_AT_ONCE):
            parts = ((records[first : first + _SENT_AT_ONCE], partition) for partition, records in routed.items())
            await asyncio.gather(*(self._writer.send(*part) for part in parts))

    async def reserves(self, count):
        found = []
        async with asyncio.timeout(900):
            while len(found) < count:
                decisions = (json.loads(each.value) for each in await self._reader.batch())
                found += (each for each in decisions if each["type"] == "reserve")
        return found


@asynccontextmanager
async def feeding(stack, policy_file, partitions):
    store = KafkaStore(stack.kafka.address, stack.prefix, Security())
    await store.prepare(partitions)
    async with feed_of(store, policy_file) as feed:
        yield feed


@asynccontextmanager
async def feed_of(store, policy_file):
    async with store.writer() as writer, store.reader(DECISIONS) as reader:
        yield Feed(Router(load_policy(policy_file), store.partitions, "feed"), writer, reader)


def mib(worker):
    return worker.metrics()["process_resident_memory_bytes"] / 2**20
