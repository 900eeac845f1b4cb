"""Feeds a log through Kafka, with the stand-in cluster in the place of the connectors and the binder."""

import asyncio
from collections.abc import Iterator, Sequence

from connectors.kubernetes.changes import Change
from connectors.logs.problems import Problem
from connectors.logs.reader import read_log
from connectors.logs.records import Record
from connectors.topics import messages
from connectors.topics.messages import PODS, TOPIC_OF_KIND, Incoming, mark_record, topic_kind
from connectors.topics.mirror import objects_in, topic_records
from connectors.topics.store import Reader, TopicStore, Writer
from connectors.trouble import Misconfigured, log
from streams.agents.clock import now_text
from streams.agents.connectors import new_term
from streams.journal.event_log import as_event_log
from streams.model import Decision
from streams.model.instants import SECOND
from streams.replay.cluster import StandInCluster
from streams.steps import checkpoint
from streams.steps.checkpoint import Checkpoint

_SIMULATED = "simulated-"


class Simulator:
    """Each instant is decided before the next is sent, so the choices match a replay's unless a timer matters."""

    def __init__(self, store: TopicStore, logs: Sequence[str], scheduler_name: str, speed: float | None) -> None:
        self._store, self._logs, self._speed = store, logs, speed
        self._cluster = StandInCluster(scheduler_name, _warn)
        self._term = ""

    async def run(self) -> None:
        ends = await self._store.spans_in(0, (messages.STATE, messages.DECISIONS))
        async with (
            self._store.writer() as writer,
            self._store.reader(messages.STATE, [0]) as state,
            self._store.reader(messages.DECISIONS, [0]) as decisions,
        ):
            state.seek({0: ends[messages.STATE].stop})
            decisions.seek({0: ends[messages.DECISIONS].stop})
            await self._settle(writer, state, await self._leftovers(), new=True)
            previous = None
            for time, changes in self._cluster.instants([as_event_log(_records(path)) for path in self._logs]):
                if self._speed and previous is not None:
                    await asyncio.sleep((time - previous) / SECOND / self._speed)
                previous = time
                await self._settle(writer, state, changes, new=any(item["kind"] != "Pod" for _, item in changes))
                await self._bind(writer, await decisions.batch(wait_ms=0))
            log.info("the simulation has ended; the topics keep what it did")
            while True:
                await self._bind(writer, await decisions.batch())

    async def _bind(self, writer: Writer, batch: list[Incoming]) -> None:
        changes = self._cluster.carry_out(Decision.from_json(message.value or b"") for message in batch)
        time = now_text()
        await writer.send([each for change in changes for each in topic_records(topic_kind(change[1]), [change], time)])

    async def _leftovers(self) -> list[Change]:
        """The deletions that clear away an earlier simulation."""
        tables = {topic: (await self._store.latest_by_key(topic))[0] for topic in {*TOPIC_OF_KIND.values()}}
        records = (each for table in tables.values() for each in table.values())
        marks = (messages.read_mark(each) for each in records if messages.is_mark(each.key))
        if not all(mark.term.startswith(_SIMULATED) for mark in marks):
            raise Misconfigured(
                f"the topics {self._store.name('*')} hold a real cluster; simulate under another --prefix"
            )
        if len(self._store.partitions) > 1:
            raise Misconfigured("--simulate needs topics with one partition; use another --prefix")
        return [
            ("DELETED", item) for kind, topic in TOPIC_OF_KIND.items() for _, item in objects_in(tables[topic], kind)
        ]

    async def _settle(self, writer: Writer, state: Reader, changes: list[Change], new: bool) -> None:
        """Sends one instant between two marks, and waits until it is decided.

        With `new` the marks start a new term. The engine then also waits for nodes, Devices and slices, which pass
        through the topology agent first.
        """
        self._term = _SIMULATED + new_term() if new else self._term
        time, records = now_text(), []
        for kind in TOPIC_OF_KIND if new else ["Pod"]:
            records.append(mark_record(kind, self._term, False, time))
            records += topic_records(kind, (change for change in changes if topic_kind(change[1]) == kind), time)
            records.append(mark_record(kind, self._term, True, time))
        end = (await writer.send(records))[PODS]
        while True:
            for message in await state.batch():
                if message.key == checkpoint.KEY:
                    reached = Checkpoint(**messages.json_object(message))
                    if reached.idle and reached.offsets[PODS] >= end:
                        return


def _warn(problem: Problem) -> None:
    log.warning("%s", problem)


def _records(path: str) -> Iterator[Record]:
    for result in read_log(path):
        if isinstance(result, Record):
            yield result
        elif isinstance(result, Problem):
            _warn(result)
