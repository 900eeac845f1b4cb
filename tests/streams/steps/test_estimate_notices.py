"""How often a waiting pod is told when it will start."""

import pytest

from connectors.kubernetes.events import joined
from streams.model.instants import SECOND
from streams.steps.estimate_notices import MOST_FOR_A_POD, EstimateNotices, StartNotice

MINUTE = 60 * SECOND


def starts(minute):
    return (
        StartNotice(None, minute, minute)
        if isinstance(minute, str)
        else StartNotice(minute * MINUTE, None, f"at {minute}")
    )


def is_told(notices, minute, now=0):
    return notices.take({"p": starts(minute)}, {"p"}, now * MINUTE) == ["p"]


@pytest.mark.parametrize(
    ("first", "second", "now", "is_news"),
    [
        (100, 140, 10, False),
        (100, 150, 10, True),
        (100, 50, 10, True),
        (100, 108, 99, False),
        (100, 111, 99, True),
        (100, "unknown-ends", 10, True),
        (100, "too-far", 10, False),
        (100, "too-far", 101, True),
        ("services", "unknown-ends", 10, False),
        ("services", 30, 10, True),
        ("services", 10, 10, False),
    ],
)
def test_only_a_large_change_is_told(first, second, now, is_news):
    notices = EstimateNotices()

    assert is_told(notices, first) == isinstance(first, int)
    assert is_told(notices, second, now) == is_news


def test_a_pod_whose_estimate_keeps_changing_is_told_a_few_times_and_then_costs_no_forecast():
    notices = EstimateNotices()

    assert sum(is_told(notices, 100 if turn % 2 else 900) for turn in range(20)) == MOST_FOR_A_POD
    assert not notices.is_due({"p"}, 1000 * MINUTE)
    assert notices.words_for("p", 0) == ""


def test_a_forecast_is_due_for_a_new_pod_or_after_ten_minutes_but_never_before_its_rest():
    notices = EstimateNotices()
    assert (notices.is_due((), 0), notices.is_due({"p"}, 0)) == (False, True)

    notices.rest(-SECOND * 20, 0)
    is_told(notices, 100)

    assert [notices.is_due({"p", "new"}, minute * MINUTE) for minute in (2, 3)] == [False, True]
    assert [notices.is_due({"p"}, minute * MINUTE) for minute in (9, 10)] == [False, True]
    assert [notices.words_for("p", minute * MINUTE) for minute in (100, 101)] == ["at 100", ""]


def test_a_long_queue_is_told_a_part_at_a_time():
    notices, queue = EstimateNotices(), {f"p{number}": starts(100) for number in range(700)}

    assert notices.take(queue, queue, 0) == list(queue)[:500]
    assert notices.is_due(queue, 0)
    assert notices.take(queue, queue, 0) == list(queue)[500:]
    assert not notices.is_due(queue, 0)


def test_a_long_message_does_not_push_the_estimate_out_of_the_event():
    message = joined("x" * 2000, "It starts soon.")

    assert (len(message), message[-20:]) == (1024, "x... It starts soon.")
