"""When a quota's status is written, and which partition's figures it gets."""

import pytest

from streams.binding.quota_reports import QuotaReport, read_quota_report, use_reported
from streams.binding.quota_use import BETWEEN_WRITES, GIVING_WAY, QuotaUse
from streams.model.instants import SECOND


def cpus(number):
    return {"cpu": str(number)}


def outdated(*uids):
    use = QuotaUse()
    for uid in uids:
        use.observe(uid, "1", {}, 0)
        use.want(uid, cpus(1))
    return use


@pytest.mark.parametrize(
    ("status", "is_written"),
    [({"cpu": "1000m"}, False), ({"cpu": 1}, False), ({}, True), ({"cpu": "?"}, True), (cpus(1) | {"pods": 0}, True)],
)
def test_only_a_status_that_differs_is_written(status, is_written):
    use = QuotaUse()
    use.want("a", cpus(1))
    assert use.take_turn(0) is None, "the watch has not shown it"
    use.observe("a", "1", status, 0)

    assert bool(use.take_turn(0)) == is_written


def test_our_own_write_causes_no_other_and_is_not_taken_for_a_rivals():
    use = outdated("a")
    for number in range(1, 5):
        now = number * 2 * BETWEEN_WRITES
        use.want("a", cpus(number))
        assert use.take_turn(now) == "a"
        use.note_written("a", str(number))
        assert use.take_turn(now + BETWEEN_WRITES) is None, "the watch is late"
        assert not use.observe("a", str(number + 1), cpus(number), now + BETWEEN_WRITES)
        assert use.take_turn(now + BETWEEN_WRITES) is None


def test_quotas_that_never_stop_changing_take_turns():
    use = outdated("a", "b", "c")

    assert [use.take_turn(0) for _ in range(4)] == ["a", "b", "c", None]
    assert [use.take_turn(number * BETWEEN_WRITES) for number in range(1, 7)] == list("abcabc")


def test_a_quota_that_is_deleted_or_no_longer_ours_to_write_is_left():
    use = outdated("a", "b")
    use.forget("a")
    use.want("b", None)

    assert use.take_turn(0) is None


@pytest.mark.parametrize("theirs", [cpus(9), {}])
def test_a_rival_that_undoes_each_write_gets_one_in_ten_minutes(theirs):
    use, writes = outdated("a"), []
    for now in range(0, 3 * GIVING_WAY, SECOND):
        if use.take_turn(now):
            writes.append(now // SECOND)
            use.observe("a", f"ours at {now}", cpus(1), now)
            use.observe("a", f"theirs at {now}", theirs, now)

    assert writes == [0, 5, 605, 1205]


def report(has_nodes, used):
    return QuotaReport("ElasticQuota", "a", "a", has_nodes, used, {})


def test_the_partition_that_has_the_pools_nodes_knows_its_use():
    first, of_the_pool, only_a_problem = report(False, cpus(0)), report(True, cpus(3)), report(False, None)

    assert use_reported({0: first, 1: only_a_problem, 2: of_the_pool}) == cpus(3)
    assert use_reported({0: first, 1: only_a_problem}) == cpus(0)
    assert use_reported({1: only_a_problem}) is None


@pytest.mark.parametrize(
    "value",
    [b"\xff", b"[]", b"{}", b'{"kind":"a","name":"a","used":[]}', b'{"kind":"a","name":"a","problems":{"a":"b"}}'],
)
def test_a_bad_record_is_refused(value):
    with pytest.raises(ValueError, match=r"\w"):
        read_quota_report(value)
