"""topostream's own processes, and what a user can see of them."""

import asyncio
import http.client
import json
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import suppress
from itertools import count

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from streams.model.decision import Decision
from tests.support.command import COMMAND
from tests.support.scenario import transcript
from tests.support.servers.processes import LOOPBACK, ROOT, Process, eventually
from tests.support.sqlite_file import partitions_in, query, records_in


def environment(**settings):
    """Without anything that could point a command at a server that is not ours."""
    foreign = ("TOPOSTREAM_", "KUBE")
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(foreign) and "proxy" not in key.lower()
    }
    return (
        inherited
        | {"KUBECONFIG": os.devnull, "XDG_STATE_HOME": os.devnull}
        | {key: str(value) for key, value in settings.items()}
    )


class Worker(Process):
    def get(self, path):
        port = self.until(lambda: re.search(r"/metrics at [\d.]+:(\d+)", self.log), "it listens")[1]
        connection = http.client.HTTPConnection(LOOPBACK, int(port), timeout=60)
        with suppress(ConnectionError):
            connection.request("GET", path)
            reply = connection.getresponse()
            return reply.status, reply.read().decode()
        return 0, ""

    @property
    def page(self):
        return self.until(lambda: re.search(r"page is at (\S+)", self.log), "it serves the page")[1]

    def ready(self):
        self.until(lambda: self.get("/readyz")[0] == 200, "it is ready")
        return self

    def metrics(self):
        samples = (line.rpartition(" ") for line in self.get("/metrics")[1].splitlines() if not line.startswith("#"))
        return {name.removeprefix("topostream_"): float(value) for name, _, value in samples}

    def says(self, text):
        self.until(lambda: text in self.log, f"it says {text!r}")

    def terminate(self):
        self.popen.send_signal(signal.SIGTERM)
        return self.popen.wait(60)


class Stack:
    """One installation, under a prefix of its own. Without a broker, each worker that runs has its own data folder."""

    def __init__(self, kafka, prefix, folder):
        self.kafka, self.prefix, self.folder = kafka, prefix, folder
        self.workers, self.program = [], COMMAND
        self._users = {}  # of each data folder

    def spawn(self, *arguments, **settings):
        log, data = self.folder / f"worker-{len(self.workers)}.log", self.data
        if is_writer := arguments[0] == "run":
            folders = (self.folder / f"data-{number}" for number in count())
            taken = [folder for folder, worker in self._users.items() if worker.popen.poll() is None]
            data = next(each for each in folders if each not in taken)
        arguments = self._with_data(arguments, settings, data)
        worker = Worker([*self.program, *arguments], log, env=self._environment(settings, data), cwd=ROOT)
        self.workers.append(worker)
        self._users |= {data: worker} if is_writer else {}
        return worker

    @property
    def data(self):
        """The folder of the worker that led last."""
        return max(self._users, key=self._heartbeat, default=self.folder / "data-0")

    @property
    def file(self):
        return self.data / f"{self.prefix}.db"

    @property
    def option(self):
        return ("--kafka", self.kafka.address) if self.kafka else ("--data", self.data)

    def _heartbeat(self, folder):
        with suppress(sqlite3.Error, IndexError):
            return query(folder / f"{self.prefix}.db", "SELECT value FROM facts WHERE name = 'heartbeat'")[0][0]
        return 0

    def run(self, kubeconfig, *roles):
        return self.spawn("run", "--kubeconfig", kubeconfig, *(f"--role={role}" for role in roles))

    def command(self, *arguments, **settings):
        options = {"capture_output": True, "text": True, "timeout": 90, "cwd": ROOT}
        arguments = self._with_data(arguments, settings, self.data)
        return subprocess.run([*COMMAND, *arguments], env=self._environment(settings, self.data), **options)

    def _with_data(self, arguments, settings, data):
        """A simulation uses a folder only if a flag names it."""
        is_simulation = any(str(each).startswith("--simulate") for each in arguments)
        has_broker = self.kafka or "TOPOSTREAM_KAFKA" in settings
        return (*arguments, "--data", data) if is_simulation and not has_broker else arguments

    def _environment(self, settings, data):
        ours = {"PREFIX": self.prefix, "LISTEN": 0, "PAGE": 0}
        ours |= {"KAFKA": self.kafka.address} if self.kafka else {"DATA": data}
        return environment(**{f"TOPOSTREAM_{name}": value for name, value in ours.items()} | settings)

    def close(self):
        for worker in self.workers:
            worker.kill()
            print(worker.log)

    def read(self, topic, isolation="read_committed"):
        """Every partition in turn, as any subscriber would read it."""
        if not self.kafka:
            with suppress(sqlite3.OperationalError):  # The worker may not have made the file yet.
                rows = (row for each in partitions_in(self.file) for row in records_in(self.file, topic, each))
                return [row._replace(key=row.key and row.key.encode()) for row in rows]
            return []

        async def read():
            name, found = f"{self.prefix}.{topic}", []
            options = {"isolation_level": isolation, "auto_offset_reset": "earliest", "fetch_max_wait_ms": 10}
            async with AIOKafkaConsumer(name, bootstrap_servers=self.kafka.address, **options) as consumer:
                for partition, end in (await consumer.end_offsets(consumer.assignment())).items():
                    while await consumer.position(partition) < end:
                        found += (await consumer.getmany(partition, timeout_ms=50)).get(partition, [])
            return sorted(found, key=lambda record: record.partition)

        return asyncio.run(read())

    def records(self, topic, isolation="read_committed"):
        return [(record.key and record.key.decode(), record.value) for record in self.read(topic, isolation)]

    def publish(self, topic, key, value, partition=0):
        async def send():
            async with AIOKafkaProducer(bootstrap_servers=self.kafka.address) as producer:
                await producer.send_and_wait(f"{self.prefix}.{topic}", value, key, partition)

        asyncio.run(send())

    def decisions(self):
        return [Decision.from_json(value) for _, value in self.records("decisions")]

    def transcript(self):
        return [transcript(decision) for decision in self.decisions()]

    def decides(self, line):
        eventually(lambda: line in self.transcript(), lambda: f"{line!r} after {self.transcript()[-20:]}")

    def values(self, topic):
        return [json.loads(value) for _, value in self.records(topic) if value and value.startswith(b"{")]

    def assert_journal_replays(self):
        """To be called when the run is at rest."""
        journal, replayed = self.folder / "journal.jsonl.gz", self.folder / "replayed.jsonl"
        assert self.command("record", "--out", journal).returncode == 0
        assert self.command("replay", journal, "--strict", "--out", replayed).returncode == 0
        # A pool is on one partition, and partitions are in no order among themselves.
        live = (value for _, value in self.records("decisions") if b'"id"' in value)
        again, live = (sorted(lines, key=_pool_of) for lines in (replayed.read_bytes().splitlines(), live))
        assert again == live != [], "the journal replays to other decisions"


def _pool_of(line):
    return json.loads(line)["pool"]
