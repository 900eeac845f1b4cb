"""What a worker shows to Prometheus and to its probes. docs/running.md lists the metrics."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from connectors.topics.messages import DEAD_LETTERS, Outgoing
from connectors.trouble import log
from streams.agents.team_metrics import team_metrics
from streams.allocation import Engine
from streams.binding.failure import FAILURE_CAUSES
from streams.steps.team_reporter import TeamFigures

STARTING, STANDBY, ACTIVE = "starting", "standby", "active"
OFF = "off, since the policy has no strategies"
READY = (ACTIVE, STANDBY, OFF)

_LATENCY_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class EngineFigures(NamedTuple):
    engine: Engine
    gpu_percent_allocated: int
    gpu_percent: int
    free_nodes: int
    teams: TeamFigures | None


def figures_for_metrics(engine: Engine, teams: TeamFigures | None = None) -> EngineFigures:
    """Takes a snapshot between two batches. A scrape cannot read the engine itself, which may be deciding."""
    return EngineFigures(engine, *engine.gpu_percent(), engine.free_gpu_nodes(), teams)


@dataclass(eq=False)
class Status(Collector):
    """The worker's current status. It is read at each scrape, so a series disappears with what it describes."""

    roles: dict[str, str] = field(default_factory=dict)  # STANDBY, ACTIVE, or what the role waits for
    lags: dict[str, Callable[[], Mapping[str, int]]] = field(default_factory=dict)  # by role, then topic
    engines: dict[int, EngineFigures] = field(default_factory=dict)  # by partition
    policy_error: Callable[[], str] = str

    def set_role(self, role: str, state: str) -> None:
        if self.roles.get(role) != state:
            log.info("%s: %s", role, state)
        self.roles[role] = state

    def collect(self) -> Iterator[Metric]:
        active = GaugeMetricFamily("topostream_role_active", "1 if this worker has the role now", labels=["role"])
        for role, standing in self.roles.items():
            active.add_metric([role], standing == ACTIVE)
        lag = GaugeMetricFamily("topostream_lag_records", "Offsets not yet processed", labels=["topic"])
        for measure in self.lags.values():
            for topic, behind in measure().items():
                lag.add_metric([topic], behind)
        yield from (active, lag)
        yield GaugeMetricFamily("topostream_policy_invalid", "1 if its file is not in force", bool(self.policy_error()))
        if self.engines:
            yield from self._of_engines()

    def _of_engines(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, values: Iterable[float]) -> Metric:
            return GaugeMetricFamily(f"topostream_{name}", meaning, sum(values))

        engines = self.engines.values()
        # The engines may be deciding in other threads, so their tables are copied before they are read.
        states = [each.engine.state for each in engines]
        yield gauge("partitions", "Partitions that this worker decides for", [len(states)])
        yield gauge("gpus", "GPUs in those partitions", (each.gpu_percent / 100 for each in engines))
        yield gauge("gpus_allocated", "GPUs that pods hold", (each.gpu_percent_allocated / 100 for each in engines))
        yield gauge("free_gpu_nodes", "GPU nodes of which no pod has a GPU", (each.free_nodes for each in engines))
        yield gauge("pending_pods", "Our pods that have no reservation", (each.count_waiting() for each in states))
        yield gauge("holds", "Pods for which room is held", (len(each.holds) for each in states))
        gangs = (progress for each in states for progress in list(each.gangs.progress.values()))
        yield gauge("overdue_gangs", "Gangs half bound past their waiting time", (each.overdue for each in gangs))
        badly_planned = GaugeMetricFamily(
            "topostream_secondary_device_not_well_planned",
            '1 where the well-planned label says "false", or its promise was found broken',
            labels=["node"],
        )
        for node in sorted({node for each in engines for node in each.engine.not_well_planned()}):
            badly_planned.add_metric([node], 1)
        yield badly_planned
        failed = GaugeMetricFamily("topostream_failed_gpus", "GPUs that are reported as unhealthy", labels=["node"])
        for node, number in sorted(pair for each in engines for pair in each.engine.failed_gpus().items()):
            failed.add_metric([node], number)
        yield failed
        yield from team_metrics([each.teams for each in engines if each.teams])


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.status = Status()
        self.registry.register(self.status)
        ProcessCollector(registry=self.registry)
        self.decisions = self._counter("decisions", "Decisions committed", "type")
        self.binds = self._counter("binds", "Pods bound")
        self.bind_failures = self._counter("bind_failures", "Reservations that could not be bound", "cause")
        self.work = {
            "secondary_checks_run": self._counter("secondary_checks_run", "NIC and VF checks, in filter or reserve"),
            "secondary_checks_skipped": self._counter("secondary_checks_skipped", "Checks skipped as well planned"),
            "well_planned_broken": self._counter("well_planned_broken", "Well-planned promises found broken"),
        }
        self.round_work = {
            "descheduler_match_rejected": self._counter(
                "descheduler_match_rejected", "Pods that a cheap test rejected"
            ),
            "descheduler_filter_runs": self._counter("descheduler_filter_runs", "Pods put through the costly filters"),
        }
        self.rounds = self._counter("descheduler_rounds", "Rounds of the descheduler")
        self.evictions = self._counter("evictions", "Evictions asked of the API server", "result")
        self.decision_latency = self._histogram("decision_latency", "From a batch's oldest input to its decisions")
        self.bind_latency = self._histogram("bind_latency", "From a reserve to its bound pod")
        self._dead_letters = self._counter("dead_letters", "Records that could not be used", "topic")
        for decision_type in ("reserve", "unreserve", "unschedulable", "evict"):
            self.decisions.labels(decision_type)
        for result in ("evicted", "failed"):
            self.evictions.labels(result)
        for cause in FAILURE_CAUSES:
            self.bind_failures.labels(cause)

    def note_dead_letters(self, sent: Iterable[Outgoing]) -> None:
        for record in sent:
            if record.topic == DEAD_LETTERS and record.value:
                letter = orjson.loads(record.value)
                self._dead_letters.labels(letter["topic"]).inc()
                log.warning("dead letter: %s at offset %d: %s", letter["topic"], letter["offset"], letter["cause"])

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"topostream_{name}", meaning, labels, registry=self.registry)

    def _histogram(self, name: str, meaning: str) -> Histogram:
        return Histogram(f"topostream_{name}_seconds", meaning, buckets=_LATENCY_BUCKETS, registry=self.registry)
