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

from connectors.kafka.failures import TRANSIENT
from connectors.topics import messages
from connectors.topics.sizes import LEAST_RECORD_BYTES, MAX_RECORD_BYTES, Limits
from connectors.topics.store import WATCH_SECONDS, LimitChanged, TopicsGone
from connectors.trouble import Backoff, Misconfigured, log

if TYPE_CHECKING:
    from connectors.kafka.store import KafkaStore

_DAY_MS = 86_400_000
TOMBSTONES_LAST_MS = _DAY_MS

_WATCHES_BETWEEN_CHECKS = 5
_DEFAULT_MESSAGE_BYTES = 2**20  # of Kafka and of Redpanda

_COMPACTED = {"cleanup.policy": "compact", "delete.retention.ms": TOMBSTONES_LAST_MS, "segment.ms": _DAY_MS // 24}
_KEPT_A_WEEK = {"cleanup.policy": "delete", "retention.ms": 1000 * messages.HISTORY_SECONDS, "segment.ms": _DAY_MS}
SETTINGS = {topic: _KEPT_A_WEEK if topic in messages.HISTORIES else _COMPACTED for topic in messages.TOPICS}


async def ensure_topics(store: KafkaStore, replication: int | None, partitions: int) -> None:
    """Creates the topics that are missing. Existing topics decide the number of partitions.

    Without `replication` a topic gets three replicas, or one for each broker if there are fewer.
    """
    async with store.client(AIOKafkaAdminClient) as admin:
        if missing := await _missing(admin, store):
            copies = replication or min(3, len((await admin.describe_cluster())["brokers"]))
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


async def _create(admin: Any, store: KafkaStore, topics: list[str], copies: int, partitions: int) -> None:
    common = {"max.message.bytes": MAX_RECORD_BYTES, "min.insync.replicas": max(1, copies - 1)}
    settings = {topic: {key: str(value) for key, value in (SETTINGS[topic] | common).items()} for topic in topics}
    wanted = [NewTopic(store.name(topic), partitions, copies, None, settings[topic]) for topic in topics]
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
    store.partitions = range(usual := mode(counts.values()))
    for name, partitions in counts.items():
        if partitions != usual:
            raise Misconfigured(f"the topic {name} has {partitions} partitions, and needs {usual} as the others have")
    for name, actual in settings.items():
        _check_settings(name, actual, SETTINGS[store.short_name(name)])
    size, smallest = _smallest_limit(settings)
    store.limits = Limits.of(size)
    if size < MAX_RECORD_BYTES:
        fact = f"the topic {smallest} takes records of up to {size} bytes"
        advice = f"set max.message.bytes={MAX_RECORD_BYTES} on all of {store.name('*')}"
        log.warning("%s, so an object above %d bytes is refused or fenced; %s", fact, store.limits.item, advice)
    return True


async def _check_again(admin: Any, store: KafkaStore) -> None:
    settings, codes = await _read_settings(admin, store)
    if not any(codes) and Limits.of(_smallest_limit(settings)[0]) != store.limits:
        raise LimitChanged("the topics' max.message.bytes has changed")
    await _check_replicas(admin, store)


async def _read_settings(admin: Any, store: KafkaStore) -> tuple[dict[str, dict[str, str]], list[int]]:
    """The settings of each topic, and the error codes. A setting with no value is left out."""
    wanted = [ConfigResource(ConfigResourceType.TOPIC, store.name(topic)) for topic in SETTINGS]
    (reply,) = await admin.describe_configs(wanted)
    settings = {name: {key: value for key, value, *_ in found if value} for _, _, _, name, found in reply.resources}
    return settings, [code for code, *_ in reply.resources]


def _smallest_limit(settings: dict[str, dict[str, str]]) -> tuple[int, str]:
    """The least `max.message.bytes` and its topic. An object passes through most of them, so that one counts."""
    sizes = {name: int(actual.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES)) for name, actual in settings.items()}
    return min((size if 0 <= size < MAX_RECORD_BYTES else MAX_RECORD_BYTES, name) for name, size in sizes.items())


def _check_settings(topic: str, actual: dict[str, str], wanted: dict[str, Any]) -> None:
    """Redpanda reports -1 for "no limit", and other brokers leave out the settings that they do not have."""

    def fault(key: str, needed: object) -> Misconfigured:
        return Misconfigured(f"the topic {topic} has {key}={actual[key]}, and needs {needed}")

    if actual.get("cleanup.policy") not in (None, wanted["cleanup.policy"]):
        raise fault("cleanup.policy", wanted["cleanup.policy"])
    retention = ("retention.ms", _DAY_MS) if "retention.ms" in wanted else ("delete.retention.ms", TOMBSTONES_LAST_MS)
    for key, least in (retention, ("max.message.bytes", LEAST_RECORD_BYTES)):
        if 0 <= int(actual.get(key, -1)) < least:
            raise fault(key, f"at least {least}")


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
        which = f"the topics {store.name('*')}" if len(single) == len(SETTINGS) else ", ".join(sorted(single))
        though = f"--replication is {asked}" if asked > 1 else f"Kafka has {brokers} brokers"
        advice = "add replicas with kafka-reassign-partitions, or accept that with --replication 1"
        log.warning("replication is 1 for %s, though %s; one broker's loss stops scheduling: %s", which, though, advice)
        store.one_replica_is_known = True
