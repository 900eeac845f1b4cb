"""Real SQLite files, one for each replica, and what befalls their disks."""

import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from connectors.sqlite.failures import Locked
from connectors.sqlite.store import SqliteStore
from connectors.topics.messages import DECISIONS, JOURNAL, STATE, TOPICS
from connectors.trouble import log
from tests.support.promises import DecisionChecker
from tests.support.sqlite_file import records_in

PREFIX = "simulated"


class Disk:
    def __init__(self, folder):
        self.folder, self.file, self.store = folder, folder / f"{PREFIX}.db", None
        self.checkers, self.is_damaged = defaultdict(DecisionChecker), False

    def forget(self):
        for checker in self.checkers.values():
            checker.forget()


class FaultyStore(SqliteStore):
    def __init__(self, world, disk, process):
        super().__init__(str(disk.folder), PREFIX)
        self.process, self._world, self._disk = process, world, disk

    def die(self):
        """As after kill -9: nothing more is written, and the lock is free at once."""
        self._close()
        self._folder.unlock()

    def fill_disk(self):
        if self._open:
            self._open._one("PRAGMA max_page_count = 1")  # SQLite rounds this up to the present size.

    async def prepare(self, *arguments):
        if not self.process.is_dead:
            await super().prepare(*arguments)

    async def send(self, records, partition=0):
        weather = self._world.weather
        await weather.travel(self.process)
        if self.process.is_dead or weather.strikes("store refuses"):
            raise Locked("not written")
        ends = await super().send(records, partition)
        if weather.strikes("crash"):
            await weather.travel(self.process)
        return ends

    def _start_writing(self, *arguments):
        """Each of the engine's transactions is checked as it lands."""

        def append(records, partition, time):
            is_first, records = not self._ends[JOURNAL, partition], list(records)
            ends = really_append(records, partition, time)
            if STATE in ends:
                self._world.check_commit(self._disk.checkers[partition], records, is_first)
            return ends

        super()._start_writing(*arguments)
        really_append, self._open.append = self._open.append, append
        if not self._ends[JOURNAL, 0]:
            self._disk.forget()


class Disks:
    """The world asks the same of this class as of `Kafka`."""

    def __init__(self, world, partitions):
        self._world, self._rng, self.partitions = world, world.weather.rng, range(partitions)
        self._root, self._disks = TemporaryDirectory(prefix="topostream-"), []

    def seams(self):
        short = {"cleaner.KEPT_AT_LEAST_SECONDS": 1, "cleaner.TOMBSTONE_SECONDS": 5}
        clock = {"store.time": lambda: self._world.loop.time_ns() / 1e9}
        return {f"connectors.sqlite.{name}": value for name, value in (short | clock).items()}

    def store_for(self, process):
        """A replica comes back to its volume, or as a new pod with an emptyDir."""
        free = [each for each in self._disks if each.store.process not in self._world.running]
        if not free or self._rng.random() < 0.2:
            self._disks.append(Disk(Path(self._root.name, str(len(self._disks)))))
            free = self._disks[-1:]
        disk = self._rng.choice(free)
        disk.store = FaultyStore(self._world, disk, process)
        log.info("%s has disk %s", process.name, disk.folder.name)
        return disk.store

    def note_silence(self, process, seconds):
        pass

    def note_death(self, process):
        for disk in self._disks:
            if disk.store.process is process:
                disk.store.die()

    def states(self):
        if not ((disk := self._leading()) and disk.file.exists()):
            return []
        tables = ({each.key: each.value for each in records_in(disk.file, STATE, at)} for at in self.partitions)
        return [({key: row for key, row in table.items() if row}, disk.checkers[at]) for at, table in enumerate(tables)]

    def histories(self):
        """The journal and the decisions of each partition of each file, as keys and values."""
        for disk in (each for each in self._disks if each.file.exists() and not each.is_damaged):
            for at in self.partitions:
                yield [
                    [(None, each.value) for each in records_in(disk.file, topic, at)] for topic in (JOURNAL, DECISIONS)
                ]

    def upsets(self):
        return [self.lose_folder, self.damage, self.fill_disk, self.cut_power]

    def close(self):
        for disk in self._disks:
            disk.store.die()
        self._root.cleanup()

    def lose_all(self):
        for disk in self._disks:
            shutil.rmtree(disk.folder)

    def lose_folder(self):
        if (disk := self._leading()) and disk.folder.exists():
            shutil.rmtree(disk.folder)

    def damage(self):
        """It is found when the record is read again, as after the next restart."""
        if (disk := self._leading()) and disk.file.exists():
            disk.is_damaged, topic = True, self._rng.choice(TOPICS)
            with closing(sqlite3.connect(disk.file, isolation_level=None)) as other:
                other.execute(f"""UPDATE "{topic}-0" SET value = replace(value, '0', '1')""")
            self._world.later(self._rng.uniform(0, 5), self._world.kill, disk.store.process)

    def fill_disk(self):
        if disk := self._leading():
            disk.store.fill_disk()

    def cut_power(self):
        """The last commits before it had not reached the disk."""
        if not ((disk := self._leading()) and disk.file.exists()):
            return
        store, copy = disk.store, Path(self._root.name, f"copy-{self._world.loop.now}")
        with closing(sqlite3.connect(disk.file)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)

        def cut():
            if disk.store is store:
                self._world.kill(store.process)
                shutil.rmtree(disk.folder, ignore_errors=True)
                disk.folder.mkdir()
                shutil.copy(copy, disk.file)
                disk.forget()

        self._world.later(self._rng.uniform(0, 2), cut)

    def _leading(self):
        return next((each for each in self._disks if self._world.is_binding(each.store.process)), None)
