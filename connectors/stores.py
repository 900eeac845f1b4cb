"""Opens the store that a flag names. Each is imported only then, since Kafka's client is slow to load."""

import os

from connectors.topics.store import TopicStore

KAFKA, DATA = "--kafka", "--data"


def store_at(flag: str, value: str, prefix: str, data_limit: int | None = None) -> TopicStore:
    if flag == DATA:
        from connectors.sqlite.store import SqliteStore

        return SqliteStore(value, prefix, data_limit)
    from connectors.kafka.security import read_security
    from connectors.kafka.store import KafkaStore

    return KafkaStore(value, prefix, read_security(os.environ))
