"""Creates our topics, or checks them if they exist."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from statistics import mode
from typing import TYPE_CHECKING, Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from connectors.kafka import requirements
from connectors.kafka.failures import TRANSIENT
from connectors.kafka.requirements import SETTINGS, Configs, smallest_limit
from connectors.topics.sizes import MAX_RECORD_BYTES, Limits
from connectors.topics.store import WATCH_SECONDS, LimitChanged, TopicsGone
from connectors.trouble import Backoff, Misconfigured, log

if TYPE_CHECKING:
    from connectors.kafka.store import KafkaStore

_WATCHES_BETWEEN_CHECKS = 5


async def ensure_topics(store: KafkaStore, replication: int | None, partitions: int) -> None:
    """Creates the topics that are missing. Existing topics decide the number of partitions.

    Without `replication` a topic gets three replicas, or one for each broker if there are fewer.
    """
    async with store.client(AIOKafkaAdminClient) as admin:
        if missing := await _missing(admin, store):
            copies = replication or usual_replication(len((await admin.describe_cluster())["brokers"]))
            present = [topic for topic in SETTINGS if topic not in missing]
            usual = await _count_partitions(admin, store, present[0]) if present else partitions
            await _create(admin, store, missing, copies, usual or partitions)
        backoff = Backoff()
        while not await _check(admin, store):
            await backoff.pause()
        store.one_replica_is_known |= replication == 1
        await _check_replicas(admin, store, replication or 1)


async def watch_topics(store: KafkaStore, topics: Sequence[str] | None = None) -> None:
    """Raises TopicsGone if a topic is deleted. The clients would wait for it for ever.

    Without `topics` it watches all of them for a worker, and also raises LimitChanged if their size limit changes.
    """
    while True:
        with suppress(*TRANSIENT):  # The broker probe reports these errors.
            async with store.client(AIOKafkaAdminClient) as admin:
                for turn in count(1):
                    if missing := [each for each in await _missing(admin, store) if each in (topics or SETTINGS)]:
                        raise TopicsGone(f"topics have been deleted ({', '.join(map(store.name, missing))})")
                    if not topics and turn % _WATCHES_BETWEEN_CHECKS == 0:
                        await _check_again(admin, store)
                    await asyncio.sleep(WATCH_SECONDS)
        await asyncio.sleep(WATCH_SECONDS)


async def require_topic(store: KafkaStore, topic: str) -> None:
    async with store.client(AIOKafkaAdminClient) as admin:
        if topic in await _missing(admin, store):
            raise Misconfigured(f"there is no topic {store.name(topic)} that we may read; is --prefix right?")
        store.partitions = range(await _count_partitions(admin, store, topic))


async def _missing(admin: Any, store: KafkaStore) -> list[str]:
    existing = set(await admin.list_topics())
    return [topic for topic in SETTINGS if store.name(topic) not in existing]


async def _count_partitions(admin: Any, store: KafkaStore, topic: str) -> int:
    (description,) = await admin.describe_topics([store.name(topic)])
    return len(description["partitions"])


def usual_replication(brokers: int) -> int:
    return min(3, brokers)


def new_topics(store: KafkaStore, topics: list[str], copies: int, partitions: int) -> list[Any]:
    common = {"max.message.bytes": MAX_RECORD_BYTES, "min.insync.replicas": max(1, copies - 1)}
    settings = {topic: {key: str(value) for key, value in (SETTINGS[topic] | common).items()} for topic in topics}
    return [NewTopic(store.name(topic), partitions, copies, None, settings[topic]) for topic in topics]


async def _create(admin: Any, store: KafkaStore, topics: list[str], copies: int, partitions: int) -> None:
    wanted = new_topics(store, topics, copies, partitions)
    for name, code, message in (await admin.create_topics(wanted)).topic_errors:
        error = errors.for_code(code)
        if error.retriable:
            raise error(message)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise Misconfigured(f"the topic {name} cannot be created: {message or error.__name__}")
    log.info("created %d topics named %s, with replication %d", len(topics), store.name("*"), copies)


async def _check(admin: Any, store: KafkaStore) -> bool:
    """False while a topic that was just created is not yet known to the broker."""
    descriptions = await admin.describe_topics([store.name(topic) for topic in SETTINGS])
    settings, codes = await _read_settings(admin, store)
    codes += [each["error_code"] for each in descriptions]
    if errors.TopicAuthorizationFailedError.errno in codes:
        raise Misconfigured(f"the Kafka user lacks Describe or DescribeConfigs on the topics {store.name('*')}")
    if any(codes):
        return False
    counts = {each["topic"]: len(each["partitions"]) for each in descriptions}
    store.partitions = range(mode(counts.values()))
    for fault in (*requirements.partition_faults(counts), *requirements.settings_faults(settings)):
        raise Misconfigured(fault)
    store.limits = Limits.of(smallest_limit(settings)[0])
    if drawback := requirements.small_records(settings, store.prefix):
        log.warning("%s; %s", *drawback)
    return True


async def _check_again(admin: Any, store: KafkaStore) -> None:
    settings, codes = await _read_settings(admin, store)
    if not any(codes) and Limits.of(smallest_limit(settings)[0]) != store.limits:
        raise LimitChanged("the topics' max.message.bytes has changed")
    await _check_replicas(admin, store)


async def _read_settings(admin: Any, store: KafkaStore) -> tuple[Configs, list[int]]:
    wanted = [ConfigResource(ConfigResourceType.TOPIC, store.name(topic)) for topic in SETTINGS]
    return await read_configs(admin, wanted)


async def read_configs(admin: Any, wanted: list[Any]) -> tuple[Configs, list[int]]:
    """The settings of each resource that gave them, and the error codes. A setting with no value is left out."""
    resources = [each for reply in await admin.describe_configs(wanted) for each in reply.resources]
    given = {name: found for code, _, _, name, found in resources if not code}
    settings = {name: {key: value for key, value, *_ in found if value} for name, found in given.items()}
    return settings, [code for code, *_ in resources]


async def _check_replicas(admin: Any, store: KafkaStore, asked: int = 1) -> None:
    """Warns of topics with one replica, if more are possible or were asked for. Kafka never adds any by itself."""
    if store.one_replica_is_known:
        return
    brokers = len((await admin.describe_cluster())["brokers"])
    if max(brokers, asked) == 1:
        return
    descriptions = await admin.describe_topics([store.name(topic) for topic in SETTINGS])
    single = [each["topic"] for each in descriptions if any(len(part["replicas"]) == 1 for part in each["partitions"])]
    if single:
        though = f"--replication is {asked}" if asked > 1 else f"Kafka has {brokers} brokers"
        log.warning("%s: %s", *requirements.single_replicas(single, store.prefix, though))
        store.one_replica_is_known = True
