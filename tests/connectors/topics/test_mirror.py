"""A list is compared with what its topic holds."""

import pytest

from connectors.kubernetes.kinds import trimmed
from connectors.topics.messages import PODS, Incoming
from connectors.topics.mirror import objects_in, topic_records
from tests.support.objects import changed, pod

LISTED = trimmed(pod("x", {"cpu": 1}))


def held(event_type, item, old=b"", new=b""):
    _, key, value = next(topic_records("Pod", [(event_type, item)], "2026-01-01T00:00:00.5Z"))
    table = {key: Incoming(PODS, 0, key, value.replace(old, new, 1))}
    return [each for _, each in objects_in(table, "Pod", {key: LISTED})]


@pytest.mark.parametrize("event_type", ["ADDED", "MODIFIED"])
def test_a_record_that_is_as_listed_is_not_parsed(event_type):
    assert held(event_type, LISTED)[0] is LISTED


def test_any_other_record_counts_for_what_it_says():
    earlier = changed(LISTED, "spec.priority", 7)

    assert held("ADDED", earlier) == [earlier]
    assert held("DELETED", LISTED) == []
    assert held("ADDED", LISTED, b'Z",', b"Z,") == []
