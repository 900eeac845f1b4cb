"""The kinds on the topic `cluster` share readings of it."""

import asyncio
from unittest.mock import patch

from connectors.sqlite.store import SqliteStore
from connectors.topics.messages import CLUSTER, TOPIC_OF_KIND, Outgoing
from connectors.topics.mirror import topic_records
from streams.agents.published import PublishedObjects

KINDS = [kind for kind, topic in TOPIC_OF_KIND.items() if topic == CLUSTER]


def added(name):
    item = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "uid": name}}
    return topic_records("Namespace", [("ADDED", item)], "2026-01-01T00:00:00Z")


async def test_kinds_that_ask_together_share_a_reading_which_is_never_older_than_the_question(tmp_path):
    with (store := SqliteStore(str(tmp_path), "ours")).in_use():
        await store.prepare(2)
        await store.send([*added("first"), Outgoing(CLUSTER, "junk", b"[]")])
        published = PublishedObjects(store)
        with patch.object(store, "latest_by_key", wraps=store.latest_by_key) as reading:
            answers = dict(zip(KINDS, await asyncio.gather(*map(published.of, KINDS)), strict=True))
        await store.send(added("second"), 1)
        later = await published.of("Namespace")

    assert reading.call_count == 2 < len(KINDS)
    assert list(answers.pop("Namespace")[0]) == ["first"]
    assert all(each == {0: {}, 1: {}} for each in answers.values())
    assert {partition: list(table) for partition, table in later.items()} == {0: ["first"], 1: ["second"]}
