"""What we need of the topics and the brokers. A worker stops at the first fault, and `doctor` lists them all."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mode
from typing import NamedTuple

from connectors.topics import messages
from connectors.topics.sizes import LEAST_RECORD_BYTES, MAX_RECORD_BYTES, Limits

_DAY_MS = 86_400_000
TOMBSTONES_LAST_MS = _DAY_MS
SESSION_SECONDS = 6  # of a consumer group; the least that a broker allows by default
TRANSACTION_SECONDS = 60

_DEFAULT_MESSAGE_BYTES = 2**20  # of Kafka and of Redpanda

_COMPACTED = {"cleanup.policy": "compact", "delete.retention.ms": TOMBSTONES_LAST_MS, "segment.ms": _DAY_MS // 24}
_KEPT_A_WEEK = {"cleanup.policy": "delete", "retention.ms": 1000 * messages.HISTORY_SECONDS, "segment.ms": _DAY_MS}
SETTINGS = {topic: _KEPT_A_WEEK if topic in messages.HISTORIES else _COMPACTED for topic in messages.TOPICS}

Configs = Mapping[str, Mapping[str, str]]  # by the full name of a topic, or the id of a broker


class Drawback(NamedTuple):
    fact: str
    advice: str


def partition_faults(counts: Mapping[str, int]) -> Iterator[str]:
    usual = mode(counts.values())
    for name, partitions in counts.items():
        if partitions != usual:
            yield f"the topic {name} has {partitions} partitions, and needs {usual} as the others have"


def settings_faults(configs: Configs) -> Iterator[str]:
    """Redpanda reports -1 for "no limit", and other brokers leave out the settings that they do not have."""
    for name, actual in configs.items():
        wanted = SETTINGS[name.partition(".")[2]]
        if (cleanup := actual.get("cleanup.policy")) not in (None, wanted["cleanup.policy"]):
            yield f"the topic {name} has cleanup.policy={cleanup}, and needs {wanted['cleanup.policy']}"
        kept = ("retention.ms", _DAY_MS) if "retention.ms" in wanted else ("delete.retention.ms", TOMBSTONES_LAST_MS)
        for key, least in (kept, ("max.message.bytes", LEAST_RECORD_BYTES)):
            if 0 <= int(actual.get(key, -1)) < least:
                yield f"the topic {name} has {key}={actual[key]}, and needs at least {least}"


def smallest_limit(configs: Configs) -> tuple[int, str]:
    """The least `max.message.bytes` and its topic. An object passes through most of them, so that one counts."""
    sizes = {name: int(actual.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES)) for name, actual in configs.items()}
    return min((size if 0 <= size < MAX_RECORD_BYTES else MAX_RECORD_BYTES, name) for name, size in sizes.items())


def small_records(configs: Configs, prefix: str) -> Drawback | None:
    size, smallest = smallest_limit(configs)
    if size == MAX_RECORD_BYTES:
        return None
    fact = f"the topic {smallest} takes records of up to {size} bytes"
    effect = f"an object above {Limits.of(size).item} bytes is refused or fenced"
    return Drawback(f"{fact}, so {effect}", f"set max.message.bytes={MAX_RECORD_BYTES} on all of {prefix}.*")


def single_replicas(topics: Sequence[str], prefix: str, though: str) -> Drawback:
    which = f"the topics {prefix}.*" if len(topics) == len(SETTINGS) else ", ".join(sorted(topics))
    return Drawback(
        f"replication is 1 for {which}, though {though}; one broker's loss stops scheduling",
        "add replicas with kafka-reassign-partitions, or accept that with --replication 1",
    )


def broker_faults(settings: Mapping[str, str], brokers: int, internal_topics: Sequence[str]) -> Iterator[Drawback]:
    """Each of these leaves the clients retrying or failing, with no word of the setting."""

    def number(key: str) -> int | None:
        return int(settings[key]) if settings.get(key, "").isdecimal() else None

    counts = {
        "__consumer_offsets": ("offsets.topic.replication.factor",),
        "__transaction_state": ("transaction.state.log.replication.factor", "transaction.state.log.min.isr"),
    }
    for topic, keys in counts.items():
        for key in () if topic in internal_topics else keys:  # They apply when Kafka makes the topic.
            if (value := number(key)) and value > brokers:
                fact = f"{key} is {value}, but the number of brokers that are up is {brokers}"
                yield Drawback(f"{fact}, too few for {topic}", f"start more brokers, or lower it to {brokers}")
    session, transaction = 1000 * SESSION_SECONDS, 1000 * TRANSACTION_SECONDS
    if (value := number(key := "group.min.session.timeout.ms")) and value > session:
        yield Drawback(f"{key} is {value}, so our groups cannot be joined", f"lower it to {session}")
    if (value := number(key := "transaction.max.timeout.ms")) and value < transaction:
        yield Drawback(f"{key} is {value}, so our transactions are refused", f"raise it to {transaction}")
