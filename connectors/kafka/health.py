"""Reads what `doctor` needs of the brokers. It changes nothing."""

from dataclasses import dataclass
from typing import Any

from aiokafka import errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from connectors.kafka.requirements import SETTINGS, Configs
from connectors.kafka.store import KafkaStore
from connectors.kafka.topics import new_topics, read_configs, usual_replication


@dataclass(frozen=True, slots=True, kw_only=True)
class BrokerHealth:
    subject: str
    prefix: str
    brokers: int
    broker_configs: Configs  # of those that told us
    internal_topics: list[str]
    partitions: dict[str, list[dict[str, Any]]]  # of each of our topics that we can see, with leader, replicas and isr
    topic_configs: Configs  # of those that told us
    missing: list[str]
    refusals: dict[str, str]  # why a missing topic could not be created


async def read_broker(store: KafkaStore) -> BrokerHealth:
    await store.reach(once=True)
    async with store.client(AIOKafkaAdminClient) as admin:
        ids = [str(each["node_id"]) for each in (await admin.describe_cluster())["brokers"]]
        # All topics are asked for, since a broker may create one that is asked for by name.
        every = {each["topic"]: each["partitions"] for each in await admin.describe_topics()}
        ours = {name: every[name] for name in map(store.name, SETTINGS) if name in every}
        missing = [topic for topic in SETTINGS if store.name(topic) not in ours]
        topic_configs, _ = await read_configs(admin, [ConfigResource(ConfigResourceType.TOPIC, name) for name in ours])
        broker_configs, _ = await read_configs(admin, [ConfigResource(ConfigResourceType.BROKER, each) for each in ids])
        return BrokerHealth(
            subject=store.outage.subject,
            prefix=store.prefix,
            brokers=len(ids),
            broker_configs=broker_configs,
            internal_topics=[name for name in every if name.startswith("__")],
            partitions=ours,
            topic_configs=topic_configs,
            missing=list(map(store.name, missing)),
            refusals=await _refusals(admin, store, missing, usual_replication(len(ids))) if missing else {},
        )


async def _refusals(admin: Any, store: KafkaStore, topics: list[str], copies: int) -> dict[str, str]:
    """The broker checks our rights and its own rules, and creates nothing."""
    reply = await admin.create_topics(new_topics(store, topics, copies, 1), validate_only=True)
    failed = ((name, errors.for_code(code), message) for name, code, message in reply.topic_errors if code)
    return {
        name: message or error.__name__
        for name, error, message in failed
        if not error.retriable and error is not errors.TopicAlreadyExistsError
    }
