import asyncio
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from connectors.sqlite.store import SqliteStore


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1_800_000_000.0)
    monkeypatch.setattr("connectors.sqlite.store.time", lambda: clock.now)
    return clock


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data" / "ours.db"


@pytest.fixture
def opened(file, clock):
    """Gives a new store on the file, as another process would have."""
    with ExitStack() as stack:

        def opened(limit=None):
            stack.enter_context((store := SqliteStore(str(file.parent), "ours", limit)).in_use())
            return store

        yield opened


@pytest.fixture
async def store(opened):
    await (store := opened()).prepare(1)
    return store


@pytest.fixture
def clean(monkeypatch):
    """Runs one whole round of maintenance."""

    class Rests(Exception):
        pass

    async def sleep(seconds):
        if seconds:
            raise Rests

    async def clean(store):
        with monkeypatch.context() as patch, suppress(Rests):
            patch.setattr(asyncio, "sleep", sleep)
            await store.maintain()

    return clean
