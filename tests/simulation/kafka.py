"""Topics in memory, behind the clients that our readers and writers use, and a consumer group in Faust's place."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager, contextmanager
from typing import NamedTuple

from aiokafka import AIOKafkaProducer, errors

from connectors.kafka.reading import incoming
from connectors.kafka.security import read_security
from connectors.kafka.store import KafkaStore
from connectors.topics.messages import DECISIONS, HISTORIES, JOURNAL, STATE, TOPICS
from connectors.topics.store import TopicsGone
from connectors.trouble import log
from streams.agents.hosting import Host
from streams.steps.assignment import WorkerAssignment, assign
from tests.simulation.loop import PROCESS, Bell
from tests.support.promises import DecisionChecker

SESSION_SECONDS = 6


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    timestamp: int


class Partition:
    def __init__(self):
        self.records, self.bell = [], Bell()  # None where one was compacted away

    def since(self, offset, most=None):
        return [each for each in self.records[offset:] if each][:most]

    def table(self):
        latest = {each.key: each.value for each in self.since(0)}
        return {key.decode(): value for key, value in latest.items() if key and value}

    def compact(self):
        last = {each.key: each for each in self.since(0)}
        self.records = [each if each and last[each.key] is each else None for each in self.records]


class Kafka:
    """The world asks the same of this class as of `Disks`."""

    def __init__(self, world, partitions):
        self.loop, self.weather, self.partitions, self._world = world.loop, world.weather, range(partitions), world
        self.logs, self.missing, self.deleted = defaultdict(Partition), set(TOPICS), Bell()
        self.epochs, self.committed, self.groups = defaultdict(int), {}, defaultdict(Group)
        self.checkers, self._journal_is_whole = defaultdict(DecisionChecker), True

    def seams(self):
        return {"streams.agents.faust_host.faust_host": host_for}

    def store_for(self, _process):
        return SimulatedBroker(self)

    def note_silence(self, process, seconds):
        if seconds > SESSION_SECONDS:
            self._world.later(SESSION_SECONDS, self._expel, process)

    def note_death(self, process):
        self.note_silence(process, float("inf"))

    def states(self):
        return [(self.logs[STATE, each].table(), self.checkers[each]) for each in self.partitions]

    def histories(self):
        """The journal and the decisions of each partition, as keys and values, unless one was lost alone."""
        for partition in self.partitions if self._journal_is_whole else ():
            yield [[each[3:5] for each in self.logs[topic, partition].since(0)] for topic in (JOURNAL, DECISIONS)]

    def upsets(self):
        return [self.rebalance, self.compact, self.poison, self.delete_topics]

    def close(self):
        pass

    def lose_all(self):
        self.delete(TOPICS)
        self.checkers.clear()

    def rebalance(self):
        self.groups[self.weather.rng.choice(("topology", "allocation", "descheduler"))].rebalance()

    def compact(self):
        for (topic, _), partition in self.logs.items():
            if topic not in HISTORIES:
                partition.compact()

    def poison(self):
        rng = self.weather.rng
        topic, partition = rng.choice(TOPICS), rng.choice(self.partitions)
        keys = ["poison", *self.logs[topic, partition].table()] if topic != JOURNAL else ["poison"]
        if topic not in self.missing:
            log.info("%s %s", topic, key := rng.choice(keys))
            value = rng.choice((b"\xff", b"[]", b"{}")) if topic != JOURNAL else b"[]"
            self.append(topic, partition, key.encode(), value)
            if topic == STATE:  # The next owner finds it.
                self._world.later(rng.uniform(0, 5), self.groups["allocation"].restart)

    def delete_topics(self):
        topics = self.weather.rng.choice((TOPICS, [self.weather.rng.choice(TOPICS)]))
        log.info("%s", topics)
        self.delete(topics)
        if DECISIONS in topics:
            self._world.cluster.lose_decisions()
        if {JOURNAL, DECISIONS, STATE} & set(topics):
            self._journal_is_whole &= topics in (TOPICS, [STATE])
            for partition in self.partitions:
                self.checkers[partition].forget()

    def _expel(self, process):
        for group in self.groups.values():
            if process in group.members:
                group.rebalance(without=process)

    def note_commit(self, records):
        is_first = any(each.topic == JOURNAL and not each.offset for each in records)
        self._world.check_commit(self.checkers[records[0].partition], records, is_first)

    def append(self, topic, partition, key, value):
        if topic in self.missing:
            raise errors.UnknownTopicOrPartitionError(topic)
        log = self.logs[topic, partition]
        log.records.append(Record(topic, partition, len(log.records), key, value, self.loop.time_ns() // 10**6))
        log.bell.ring()
        return log.records[-1]

    def delete(self, topics):
        self.missing.update(topics)
        for place in [place for place in self.logs if place[0] in topics]:
            self.logs[place].records = []
            self.committed.pop(place, None)
        self.deleted.ring()

    async def write(self, land):
        await self.weather.travel(process := PROCESS.get())
        if process.is_dead or self.weather.strikes("store refuses"):
            raise errors.KafkaConnectionError("not written")
        result = land()
        if self.weather.strikes("crash"):
            await self.weather.travel(process)
        if self.weather.strikes("store loses the answer"):
            raise errors.KafkaConnectionError("written, but not answered")
        return result


class SimulatedBroker(KafkaStore):
    def __init__(self, kafka):
        super().__init__("127.0.0.1:1", "simulated", read_security({}))
        self.kafka, self.partitions = kafka, kafka.partitions

    def name(self, short):
        return short

    async def prepare(self, *_):
        self.kafka.missing.clear()

    async def maintain(self):
        while not self.kafka.missing:
            await Bell.any_of([self.kafka.deleted])
        raise TopicsGone("topics have been deleted")

    @asynccontextmanager
    async def client(self, client_type, **options):
        is_producer = client_type is AIOKafkaProducer
        yield Producer(self.kafka, options["transactional_id"]) if is_producer else Consumer(self.kafka, options)

    async def reach(self, once=False):
        pass


class Batch:
    """Small, so that a write often lands in part."""

    def __init__(self):
        self.records = []

    def append(self, timestamp, key, value):
        if has_room := len(self.records) < 4:
            self.records.append((key, value))
        return has_room

    def record_count(self):
        return len(self.records)


class Producer:
    def __init__(self, kafka, transactional_id):
        self._kafka, self._id, self._queued, self._sending = kafka, transactional_id, [], None
        kafka.epochs[transactional_id] += 1
        self._epoch = kafka.epochs[transactional_id]

    async def begin_transaction(self):
        self._queued = []

    async def commit_transaction(self):
        def land():
            if self._kafka.epochs[self._id] != self._epoch:
                raise errors.ProducerFenced()
            if missing := self._kafka.missing & {topic for topic, *_ in self._queued}:
                raise errors.UnknownTopicOrPartitionError(missing)
            self._kafka.note_commit([self._kafka.append(*each) for each in self._queued])

        await self._kafka.write(land)

    def create_batch(self):
        return Batch()

    async def send_batch(self, batch, topic, partition):
        answer, records = self._kafka.loop.create_future(), [(topic, partition, *each) for each in batch.records]
        if self._id:
            self._queued += records
            answer.set_result(Record(topic, partition, 0, None, None, 0))
            return answer
        self._queued.append((records, answer))
        if not self._sending or self._sending.done():
            self._sending = asyncio.create_task(self._send_queued())
        return answer

    async def _send_queued(self):
        """In order. After a failure nothing more goes out, as if the producer had been closed."""
        while self._queued:
            some, self._queued = self._queued[:2], self._queued[2:]
            try:
                landed = await self._kafka.write(lambda some=some: [self._land(records) for records, _ in some])
            except errors.KafkaError as error:
                for answer in (answer for _, answer in (*some, *self._queued) if not answer.done()):
                    answer.set_exception(error)
                    answer.exception()
                self._queued = []
                return
            for (first, *_), (_, answer) in zip(landed, some, strict=True):
                if not answer.done():
                    answer.set_result(first)

    def _land(self, records):
        return [self._kafka.append(*each) for each in records]


class Consumer:
    def __init__(self, kafka, options):
        self._kafka, self._has_group, self._positions = kafka, options.get("group_id"), {}

    def assign(self, places):
        self._positions = {each: self._kafka.committed.get(each, 0) if self._has_group else 0 for each in places}

    def pause(self, *_):
        pass

    def seek(self, place, offset):
        self._positions[place] = offset

    async def position(self, place):
        return self._positions[place]

    async def beginning_offsets(self, places):
        return dict.fromkeys(places, 0)

    async def end_offsets(self, places):
        return {each: len(self._kafka.logs[each].records) for each in places}

    async def offsets_for_times(self, places):
        return {each: next(iter(self._kafka.logs[each].since(0, 1)), None) for each in places}

    async def commit(self, offsets):
        if not any(topic in self._kafka.missing for topic, _ in offsets):
            await self._kafka.write(lambda: self._kafka.missing or self._kafka.committed.update(offsets))

    async def getmany(self, timeout_ms, max_records):
        logs = {place: self._kafka.logs[place] for place in self._positions}
        if all(len(log.records) <= self._positions[place] for place, log in logs.items()):
            await Bell.any_of([log.bell for log in logs.values()], 60 if timeout_ms >= 1000 else timeout_ms / 1000)
        if self._kafka.weather.strikes("slow"):
            await asyncio.sleep(self._kafka.weather.rng.uniform(0, 3))
        if any(topic in self._kafka.missing for topic, _ in logs):
            raise errors.UnknownTopicOrPartitionError()
        # A position past the end is reset to the start, as auto_offset_reset does.
        starts = {place: at if at <= len(logs[place].records) else 0 for place, at in self._positions.items()}
        found = {place: log.since(starts[place]) for place, log in logs.items()}
        self._positions = {place: len(log.records) for place, log in logs.items()}
        return dict(self._kafka.weather.rng.sample(list(found.items()), len(found)))


class Group:
    def __init__(self):
        self.members, self.generation, self.bell = {}, 0, Bell()  # with the assignment of each
        self._assigned = None

    def rebalance(self, without=None, joining=None):
        self.members.pop(without, None)
        self.members |= {joining: WorkerAssignment()} if joining else {}
        self.generation += 1
        self.bell.ring()

    def assignment_of(self, process, partitions):
        if self._assigned != self.generation:
            after = assign(partitions, {each.name: was for each, was in self.members.items()})
            self.members, self._assigned = {each: after[each.name] for each in self.members}, self.generation
        return self.members[process]

    def restart(self):
        """Every member misses a generation."""
        self.generation += 1
        self.rebalance()


class GroupHost(Host):
    """As FaustHost. A member that is frozen keeps its partitions until it wakes, though others have them too."""

    def __init__(self, store, *arguments):
        super().__init__(store, *arguments)
        self._kafka, self._tables, self._may_write = store.kafka, {}, asyncio.Event()

    def rows(self, partition):
        """Recovered from the changelog when a partition is opened."""
        self._tables[partition] = self._kafka.logs[self._changelog, partition].table()
        return self._tables[partition]

    async def send(self, records, partition):
        await self._may_write.wait()
        await asyncio.gather(*(self._send(partition, *each) for each in records))

    async def _send(self, partition, topic, key, value):
        rows = self._tables[partition] if topic == self._changelog else {}
        await self._kafka.write(lambda: self._kafka.append(topic, partition, key and key.encode(), value))
        rows.update({key: value}) if value else rows.pop(key, None)

    async def _follow_assignments(self):
        group, process = self._kafka.groups[self._role], PROCESS.get()
        try:
            while True:
                if process not in group.members:
                    group.rebalance(joining=process)
                generation = group.generation
                await asyncio.sleep(0.1)
                if generation == group.generation:
                    logs = self._kafka.logs
                    differ = {
                        each for each, rows in self._tables.items() if rows != logs[self._changelog, each].table()
                    }
                    await self._assign(group.assignment_of(process, self._kafka.partitions), generation, differ)
                if generation == group.generation:
                    self._may_write.set()
                    await Bell.any_of([group.bell])
                    self._may_write.clear()
        finally:
            if not process.is_dead:
                group.rebalance(without=process)

    async def _feed(self, topic, inbox):
        """Records may come again, as after the broker has lost its leader."""
        await inbox.opened.wait()
        offset, weather, log = inbox.read[topic], self._kafka.weather, self._kafka.logs[topic, inbox.partition]
        while True:
            if len(log.records) <= offset:
                await Bell.any_of([log.bell])
                continue
            await asyncio.sleep(weather.rng.uniform(0, 3) if weather.strikes("slow") else 0)
            back = 3 if self._role == "allocation" and weather.strikes("repeats") else 0
            for record in log.since(max(0, offset - back), weather.rng.choice((4, None))):
                await inbox.put(incoming(topic, record, record.timestamp / 1000))
                offset = max(offset, record.offset + 1)


@contextmanager
def host_for(store, *arguments):
    yield GroupHost(store, *arguments)
