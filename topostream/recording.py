"""`topostream record`: the journal from Kafka, or a cluster straight to an event log."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, suppress

import orjson

from connectors.kafka.broker import Broker
from connectors.kafka.messages import JOURNAL, BadMessage, json_object
from connectors.kafka.reading import open_reader, spans_of
from connectors.kafka.topics import require_topic
from connectors.kubernetes import rights
from connectors.kubernetes.api import open_api
from connectors.kubernetes.changes import Change, Known
from connectors.kubernetes.watching import ESSENTIAL, FURTHER, RESOURCES, Watcher
from connectors.logs.problems import MAX_DEPTH
from connectors.logs.writer import open_lines
from connectors.trouble import Misconfigured, log
from streams.agents.clock import now_text
from streams.journal.entries import SNAPSHOT


async def record_journal(broker: Broker, out: str) -> None:
    """From its oldest snapshot to its present end."""
    await broker.reach()
    await require_topic(broker, JOURNAL)
    span, saved = (await spans_of(broker, [JOURNAL], committed=True))[JOURNAL], 0
    async with open_reader(broker, JOURNAL) as reader, broker.watched():
        with open_lines(out) as write:
            async for message in reader.until(span.stop):
                try:
                    entry = json_object(message, MAX_DEPTH)
                    if "journal" not in entry:
                        raise BadMessage("not a journal entry")
                except BadMessage as error:
                    log.warning("passing over offset %d of the journal: %s", message.offset, error)
                    continue
                if saved or entry.get("type") == SNAPSHOT:
                    write(orjson.dumps(entry))
                    saved += 1
            if not saved:
                raise Misconfigured(f"{broker.name(JOURNAL)} has no snapshot yet; has the allocation role run?")
    log.info("saved %d journal entries to %s", saved, out)


async def record_cluster(kubeconfig: str | None, out: str, seconds: float | None) -> None:
    """Until cancelled, or for so long. Each event is on disk as soon as it is seen."""
    async with open_api(kubeconfig) as api:
        await rights.require(api, rights.to_watch(ESSENTIAL))
        closed = {right.resource for right in await rights.lacking(api, rights.to_watch(FURTHER))}
        if closed:
            log.warning("we may not watch %s, so the log will lack them", ", ".join(sorted(closed)))
        streams = [
            (Watcher(api, resource).updates(), Known()) for resource in RESOURCES if resource.plural not in closed
        ]
        # The first lists are one instant, so that no pod is replayed on a part of the cluster.
        present = [change for updates, known in streams for change in known.changes(await anext(updates))]
        with open_lines(out, as_it_goes=True) as write, suppress(TimeoutError):
            _write_events(write, present)
            log.info("recorded %d objects to %s; following changes until interrupted", len(present), out)

            async def follow(stream: int) -> None:
                updates, known = streams[stream]
                async with aclosing(updates):
                    async for update in updates:
                        _write_events(write, known.changes(update))

            async with asyncio.timeout(seconds), asyncio.TaskGroup() as tasks:
                for stream in range(len(streams)):
                    tasks.create_task(follow(stream))


def _write_events(write: Callable[[bytes], object], changes: list[Change]) -> None:
    time = now_text()
    if changes:
        write(b"\n".join(orjson.dumps({"type": kind, "time": time, "object": item}) for kind, item in changes))
