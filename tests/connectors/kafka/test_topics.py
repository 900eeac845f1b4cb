"""Topics as other brokers describe them. tests/live has Apache Kafka's own answers."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from connectors.kafka.requirements import SETTINGS
from connectors.kafka.security import Security
from connectors.kafka.store import KafkaStore
from connectors.kafka.topics import ensure_topics
from connectors.topics.sizes import USUAL_LIMITS, Limits
from connectors.trouble import Misconfigured

ABSENT = object()


class Admin:
    def __init__(self, changes, brokers, replicas):
        self.changes, self.brokers, self.replicas = changes, brokers, replicas

    async def list_topics(self):
        return [f"ours.{topic}" for topic in SETTINGS]

    async def describe_cluster(self):
        return {"brokers": [{}] * self.brokers}

    async def describe_topics(self, names):
        partitions = [{"replicas": list(range(self.replicas))}]
        return [{"topic": name, "error_code": 0, "partitions": partitions} for name in names]

    async def describe_configs(self, _):
        def described(topic):
            settings = {key: str(value) for key, value in (SETTINGS[topic] | {"max.message.bytes": 2**23}).items()}
            return [(key, value, False) for key, value in (settings | self.changes).items() if value is not ABSENT]

        return [SimpleNamespace(resources=[(0, None, 2, f"ours.{topic}", described(topic)) for topic in SETTINGS])]


async def checked(changes=None, brokers=1, replicas=1, replication=None):
    broker = KafkaStore("127.0.0.1:1", "ours", Security())
    broker.client = lambda _: nullcontext(Admin(changes or {}, brokers, replicas))
    await ensure_topics(broker, replication, 1)
    return broker


@pytest.mark.parametrize("value", ["-1", None, "", ABSENT])
@pytest.mark.parametrize("key", ["delete.retention.ms", "retention.ms"])
async def test_a_retention_with_no_limit_or_no_value_is_accepted(key, value, caplog):
    assert (await checked({key: value})).limits == USUAL_LIMITS
    assert not caplog.messages


async def test_a_broker_that_reports_no_settings_is_taken_to_have_the_default_size_limit():
    unreported = dict.fromkeys(("cleanup.policy", "max.message.bytes"), ABSENT)

    assert (await checked(unreported)).limits == Limits.of(2**20)


@pytest.mark.parametrize("key", ["delete.retention.ms", "retention.ms", "max.message.bytes"])
async def test_too_little_is_refused(key):
    with pytest.raises(Misconfigured, match=f" {key}=0, and needs at least"):
        await checked({key: "0"})


@pytest.mark.parametrize(
    ("brokers", "replicas", "replication", "warning"),
    [
        (3, 1, None, "though Kafka has 3 brokers"),
        (1, 1, 3, "though --replication is 3"),
        (1, 1, None, None),
        (3, 1, 1, None),
        (3, 2, None, None),
    ],
)
async def test_one_replica_is_pointed_out_unless_it_was_chosen_or_is_all_that_is_possible(
    brokers, replicas, replication, warning, caplog
):
    await checked({}, brokers, replicas, replication)

    assert [warning in message for message in caplog.messages] == [True] * bool(warning)
