"""Whether Kafka's brokers and our topics on them will do."""

from collections import defaultdict
from collections.abc import Iterator

from connectors.kafka import requirements
from connectors.kafka.health import BrokerHealth
from streams.inspection.words import counted, some
from topostream.doctor.checks import FAULT, NOTE, OK, UNCHECKED, WARNING, Check, about

_USER = "the Kafka user"


def check_broker(health: BrokerHealth) -> Iterator[Check]:
    yield Check(OK, "kafka/reached", f"{health.subject} answers, with {counted(health.brokers, 'broker')} up")
    if health.brokers == 1:
        remedy = "for a scheduler that outlives a broker, run three, with three replicas of each topic"
        yield Check(NOTE, "kafka/one-broker", "with one broker, scheduling stops whenever it is down", remedy)
    yield from _brokers(health)
    yield from _missing_topics(health)
    if health.partitions:
        found = [*_settings(health), *_replicas(health)]
        topics = f"{counted(len(health.partitions), 'topic')} named {health.prefix}.*"
        yield from found or [about(health.partitions, OK, "kafka/topics", f"the settings of {topics} will do")]


def _brokers(health: BrokerHealth) -> Iterator[Check]:
    found = defaultdict[Check, list[str]](list)
    for broker, settings in health.broker_configs.items():
        for fact, advice in requirements.broker_faults(settings, health.brokers, health.internal_topics):
            found[Check(FAULT, "kafka/broker-setting", fact, advice)].append(broker)
        if settings.get("log.cleaner.enable") == "false":
            message = "log.cleaner.enable is false, so our compacted topics grow for ever"
            found[Check(WARNING, "kafka/broker-setting", message, "set it to true")].append(broker)
    yield from (check._replace(objects=tuple(brokers)) for check, brokers in found.items())
    if len(health.broker_configs) < health.brokers:
        remedy = f"give {_USER} DescribeConfigs on the cluster; the scheduler does not need it"
        yield Check(UNCHECKED, "kafka/unread", "could not check the brokers' settings: they were not shown", remedy)
    elif not found:
        yield Check(OK, "kafka/brokers", "no setting that the brokers show rules out our groups or transactions")


def _missing_topics(health: BrokerHealth) -> Iterator[Check]:
    if refused := sorted(health.refusals):
        fact = f"{_USER} cannot see {some(refused)}, and Kafka would not create them"
        remedy = f"give it Create and Describe on {health.prefix}.*, or create them as in docs/topics.md"
        yield about(refused, FAULT, "kafka/cannot-create", f"{fact}: {health.refusals[refused[0]]}", remedy)
    elif health.missing:
        message = f"{_USER} sees {len(health.partitions)} of the {len(requirements.SETTINGS)} topics {health.prefix}.*"
        remedy = "`topostream run` creates the others; if it has run here, is --prefix right?"
        yield about(health.missing, NOTE, "kafka/missing-topics", message, remedy)


def _settings(health: BrokerHealth) -> Iterator[Check]:
    for fault in requirements.partition_faults({name: len(parts) for name, parts in health.partitions.items()}):
        yield Check(FAULT, "kafka/partitions", fault, f"stop the workers and delete {health.prefix}.*, to start afresh")
    for fault in requirements.settings_faults(health.topic_configs):
        yield Check(FAULT, "kafka/topic-setting", fault, "change it with kafka-configs --alter")
    if hidden := sorted(health.partitions.keys() - health.topic_configs.keys()):
        message = f"could not check the settings of {some(hidden)}: they were not shown"
        yield about(hidden, UNCHECKED, "kafka/unread", message, f"give {_USER} DescribeConfigs; the scheduler needs it")
    if health.topic_configs and (small := requirements.small_records(health.topic_configs, health.prefix)):
        yield Check(WARNING, "kafka/small-records", *small)


def _replicas(health: BrokerHealth) -> Iterator[Check]:
    def least(topic: str) -> int:
        return int(health.topic_configs.get(topic, {}).get("min.insync.replicas", 1))

    topics = health.partitions.items()
    if stuck := [name for name, parts in topics if any(i["leader"] < 0 or len(i["isr"]) < least(name) for i in parts)]:
        message = f"a partition of {some(stuck)} has no leader, or fewer replicas in sync than min.insync.replicas"
        remedy = "start the brokers that are down, or lower that setting"
        yield about(stuck, FAULT, "kafka/out-of-sync", message, remedy)
    single = [name for name, parts in topics if any(len(each["replicas"]) == 1 for each in parts)]
    if single and health.brokers > 1:
        drawback = requirements.single_replicas(single, health.prefix, f"Kafka has {health.brokers} brokers")
        yield about(single, WARNING, "kafka/one-replica", *drawback)
