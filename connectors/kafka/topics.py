"""Creates our topics, or checks them if they exist."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from statistics import mode
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from connectors.kafka import messages
from connectors.kafka.broker import MAX_RECORD_BYTES, TRANSIENT, Broker
from connectors.trouble import Backoff, Misconfigured, log

_DAY_MS = 86_400_000
TOMBSTONES_LAST_MS = _DAY_MS
WATCH_SECONDS = 1

_COMPACTED = {"cleanup.policy": "compact", "delete.retention.ms": TOMBSTONES_LAST_MS, "segment.ms": _DAY_MS // 24}
_KEPT_A_WEEK = {"cleanup.policy": "delete", "retention.ms": 7 * _DAY_MS, "segment.ms": _DAY_MS}
SETTINGS = {
    messages.PODS: _COMPACTED,
    messages.NODES: _COMPACTED,
    messages.DEVICES: _COMPACTED,
    messages.CLUSTER: _COMPACTED,
    messages.TOPOLOGY: _COMPACTED,
    messages.DESCHEDULER_VIEW: _COMPACTED,
    messages.STATE: _COMPACTED,
    messages.DECISIONS: _KEPT_A_WEEK,
    messages.PROPOSALS: _KEPT_A_WEEK,
    messages.OUTCOMES: _KEPT_A_WEEK,
    messages.JOURNAL: _KEPT_A_WEEK,
    messages.DEAD_LETTERS: _KEPT_A_WEEK,
}


class TopicsGone(Exception):
    pass


async def ensure_topics(broker: Broker, replication: int | None, partitions: int) -> None:
    """Creates the topics that are missing. Existing topics decide the number of partitions.

    Without `replication` a topic gets three replicas, or one for each broker if there are fewer.
    """
    async with broker.client(AIOKafkaAdminClient) as admin:
        if missing := await _missing(admin, broker):
            copies = replication or min(3, len((await admin.describe_cluster())["brokers"]))
            present = [topic for topic in SETTINGS if topic not in missing]
            count = await _count_partitions(admin, broker, present[0]) if present else partitions
            await _create(admin, broker, missing, copies, count or partitions)
        backoff = Backoff()
        while not await _check(admin, broker):
            await backoff.pause()


async def watch_topics(broker: Broker, topics: Sequence[str] = messages.TOPICS) -> None:
    """Raises TopicsGone if a topic is deleted. The clients would wait for it for ever."""
    while True:
        with suppress(*TRANSIENT):  # The broker probe reports these errors.
            async with broker.client(AIOKafkaAdminClient) as admin:
                while not (missing := [each for each in await _missing(admin, broker) if each in topics]):
                    await asyncio.sleep(WATCH_SECONDS)
                raise TopicsGone(f"topics have been deleted ({', '.join(map(broker.name, missing))})")
        await asyncio.sleep(WATCH_SECONDS)


async def require_topic(broker: Broker, topic: str) -> None:
    async with broker.client(AIOKafkaAdminClient) as admin:
        if topic in await _missing(admin, broker):
            raise Misconfigured(f"there is no topic {broker.name(topic)} that we may read; is --prefix right?")
        broker.partitions = range(await _count_partitions(admin, broker, topic))


async def _missing(admin: Any, broker: Broker) -> list[str]:
    existing = set(await admin.list_topics())
    return [topic for topic in SETTINGS if broker.name(topic) not in existing]


async def _count_partitions(admin: Any, broker: Broker, topic: str) -> int:
    (description,) = await admin.describe_topics([broker.name(topic)])
    return len(description["partitions"])


async def _create(admin: Any, broker: Broker, topics: list[str], copies: int, partitions: int) -> None:
    common = {"max.message.bytes": MAX_RECORD_BYTES, "min.insync.replicas": max(1, copies - 1)}
    settings = {topic: {key: str(value) for key, value in (SETTINGS[topic] | common).items()} for topic in topics}
    wanted = [NewTopic(broker.name(topic), partitions, copies, None, settings[topic]) for topic in topics]
    for name, code, message in (await admin.create_topics(wanted)).topic_errors:
        error = errors.for_code(code)
        if error.retriable:
            raise error(message)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise Misconfigured(f"the topic {name} cannot be created: {message or error.__name__}")
    log.info("created %d topics named %s, with replication %d", len(topics), broker.name("*"), copies)


async def _check(admin: Any, broker: Broker) -> bool:
    """False while a topic that was just created is not yet known to the broker."""
    names = [broker.name(topic) for topic in SETTINGS]
    descriptions = await admin.describe_topics(names)
    (reply,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name) for name in names])
    codes = [each["error_code"] for each in descriptions] + [code for code, *_ in reply.resources]
    if errors.TopicAuthorizationFailedError.errno in codes:
        raise Misconfigured(f"the Kafka user lacks Describe or DescribeConfigs on the topics {broker.name('*')}")
    if any(codes):
        return False
    counts = {each["topic"]: len(each["partitions"]) for each in descriptions}
    broker.partitions = range(usual := mode(counts.values()))
    for name, count in counts.items():
        if count != usual:
            raise Misconfigured(f"the topic {name} has {count} partitions, and needs {usual} as the others have")
    for _, _, _, name, settings in reply.resources:
        _check_settings(name, {key: value for key, value, *_ in settings}, SETTINGS[broker.short_name(name)])
    return True


def _check_settings(topic: str, actual: dict[str, str], wanted: dict[str, Any]) -> None:
    def fault(key: str, needed: object) -> str:
        return f"the topic {topic} has {key}={actual[key]}, and needs {needed}"

    if actual["cleanup.policy"] != wanted["cleanup.policy"]:
        raise Misconfigured(fault("cleanup.policy", wanted["cleanup.policy"]))
    if int(actual["delete.retention.ms"]) < wanted.get("delete.retention.ms", 0):
        raise Misconfigured(fault("delete.retention.ms", f"at least {TOMBSTONES_LAST_MS}"))
    if "retention.ms" in wanted and 0 <= int(actual["retention.ms"]) < _DAY_MS:
        raise Misconfigured(fault("retention.ms", f"at least {_DAY_MS}"))
    if int(actual["max.message.bytes"]) < MAX_RECORD_BYTES:
        log.warning("%s for the largest objects", fault("max.message.bytes", MAX_RECORD_BYTES))
