"""Changes that can wait are gathered, and any other takes them along at once."""

import asyncio

import pytest

from connectors.kubernetes import shared_watches
from connectors.kubernetes.changes import Listed

BOUND, NEW = ("MODIFIED", {"name": "bound"}), ("ADDED", {"name": "new"})


@pytest.fixture
def buffer(monkeypatch):
    monkeypatch.setattr(shared_watches, "LINGER_SECONDS", 3600)
    return shared_watches._Buffer(can_wait=lambda change: change == BOUND)


async def taken(task):
    """Its result, or "waits"."""
    for _ in range(10):
        await asyncio.sleep(0)
    return task.result() if task.done() else "waits"


@pytest.mark.parametrize("later", [[NEW], [BOUND] * (shared_watches.MOST_CHANGES_QUEUED // 2)], ids=["urgent", "many"])
async def test_changes_linger_until_more_come(buffer, later):
    for _ in range(2):
        buffer.put([BOUND])
        task = asyncio.create_task(buffer.take())
        assert await taken(task) == "waits"
        buffer.put(later)
        assert await taken(task) == [BOUND, *later]


async def test_they_come_by_themselves_in_the_end(buffer, monkeypatch):
    monkeypatch.setattr(shared_watches, "LINGER_SECONDS", 0)
    buffer.put([BOUND])

    assert await buffer.take() == [BOUND]


async def test_a_list_and_the_end_do_not_linger(buffer):
    buffer.put([BOUND])
    buffer.put(Listed([]))
    assert [await taken(asyncio.create_task(buffer.take())) for _ in range(2)] == [[BOUND], Listed([])]

    buffer.put([BOUND])
    task = asyncio.create_task(buffer.take())
    assert await taken(task) == "waits"
    buffer.close()
    assert await taken(task) is None
