"""`tail --last` counts records, and not the offsets that heartbeats take."""

from connectors.sqlite.store import SqliteStore
from connectors.topics.messages import PODS, Outgoing
from streams.steps.heartbeats import FROM_CONNECTORS
from topostream.following import tail


async def test_the_last_records_are_found_behind_an_idle_hour(tmp_path, capsysbinary):
    with (store := SqliteStore(str(tmp_path), "test")).in_use():
        await store.prepare(1)
        await store.send([*(Outgoing(PODS, name, name.encode()) for name in "abc"), *FROM_CONNECTORS * 720])

        await tail(store, PODS, last=2, follow=False, raw=True)

    assert capsysbinary.readouterr().out == b"b\nc\n"
