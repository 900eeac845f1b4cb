import json

import pytest

from connectors.topics.messages import DECISIONS, OUTCOMES, PODS, PROPOSALS, Incoming, Outgoing, dead_letter
from connectors.topics.sizes import LEAST_RECORD_BYTES, Limits

LIMITS = Limits.of(LEAST_RECORD_BYTES)
WORST = "\0" * 100_000  # Each takes six bytes in JSON.


def test_a_dead_letter_is_shortened():
    letter = LIMITS.fit(dead_letter(Incoming(PODS, 7, WORST, WORST.encode()), WORST, "now"))

    assert LIMITS.admit(letter)
    assert json.loads(letter.value)["offset"] == 7


@pytest.mark.parametrize("topic", [DECISIONS, OUTCOMES])
def test_a_decision_or_outcome_keeps_what_identifies_it(topic):
    identity = {"id": "default/7", "pod": f"{'n' * 63}/{'p' * 253}", "uid": "u"}
    long = {"message": WORST, "rejections": {f"{WORST[:999]}{number}": 1 for number in range(99)}}

    record = LIMITS.fit(Outgoing(topic, "u", json.dumps(identity | long).encode()))

    assert LIMITS.admit(record)
    assert json.loads(record.value).items() >= identity.items()


def test_any_other_record_fits_whole_or_not_at_all():
    record = Outgoing(PROPOSALS, None, b"x" * LIMITS.record)

    assert (LIMITS.fit(record), LIMITS.fit(record._replace(key="k"))) == (record, None)
