"""Adds up a replay as it goes, without keeping its decisions."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from connectors.logs.problems import Problem
from connectors.logs.unapplied import Unapplied
from streams.allocation import Engine, NodeInfo
from streams.inspection.trend import GPU_TOTAL, GPU_USED, Trend, figures_of, percent
from streams.inspection.words import holder_name
from streams.model import Alignment
from streams.model.accelerators import CLAIM
from streams.model.instants import format_time
from streams.model.pod import workload_name
from streams.replay.instant import Instant, Overlap
from streams.replay.journal_replay import JournalReplay
from streams.replay.replay import Replay
from topostream.summary import MOST_LISTED, Fence, GpuUse, Summary, WaitingPod, waits_of


class Tally:
    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self.unapplied: set[Unapplied] = set()
        self.trend = Trend()
        self.problems: list[Problem] = []
        self.problem_count = self._events = self._ended = self._ended_waiting = self._overlap_count = 0
        self._overlaps: list[Overlap] = []
        self._decisions: Counter[str] = Counter()
        self._alignment: Counter[str] = Counter()
        self._evictions: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}  # by whether it was a dry run
        self._replacements: set[str] = set()  # replacement pods that are not yet placed
        self._waiting_since: dict[str, int] = {}
        self._waits = array("q")
        self._peak_percent = 0.0

    def add_problem(self, problem: Problem) -> None:
        self.problem_count += 1
        if len(self.problems) < MOST_LISTED:
            self.problems.append(problem)

    def add_instant(self, instant: Instant, engine: Engine) -> None:
        self._events += instant.events
        self._overlap_count += len(instant.overlaps)
        self._overlaps += instant.overlaps[: MOST_LISTED - len(self._overlaps)]
        self._replacements.update(instant.replacements)
        self._ended += len(instant.ended)
        for uid in instant.ended:
            self._ended_waiting += self._waiting_since.pop(uid, None) is not None
            self._replacements.discard(uid)
        for decision in instant.decisions:
            self._decisions[decision.type] += 1
            if decision.type == "unschedulable":
                self._waiting_since.setdefault(decision.uid, instant.time)
            elif decision.type == "evict":
                self._evictions[bool(decision.dry_run)][str(decision.reason)] += 1
            elif decision.type == "reserve":
                wait = instant.time - self._waiting_since.pop(decision.uid, instant.time)
                if decision.uid in self._replacements:
                    self._replacements.remove(decision.uid)
                else:
                    self._waits.append(wait)
                if decision.alignment:
                    self._alignment[decision.alignment] += 1

        self.trend.add(instant.time, figures := figures_of(engine))
        if figures[GPU_TOTAL] and (used := 100 * figures[GPU_USED] / figures[GPU_TOTAL]) > self._peak_percent:
            self._peak_percent = used

    def summary(self, run: Replay | JournalReplay) -> Summary:
        engine, state = run.engine, run.engine.state
        # Read first: the explanations below raise them.
        counters = asdict(engine.counters) | asdict(run.round_counters)
        pods = [info.pod for info in state.pods.values()]
        span = self.trend.span
        levels = (level.name.lower() for level in Alignment)
        fences = (fence for node in state.ledger.existing_nodes() for fence in _fences_on(node))
        return Summary(
            journal=isinstance(run, JournalReplay),
            events=self._events,
            start=span and format_time(span[0]),
            end=span and format_time(span[1]),
            nodes=sum(1 for _ in state.ledger.existing_nodes()),
            gpu_nodes_without_device=state.ledger.count_gpu_nodes_without_device(),
            placed=self._decisions["reserve"],
            waiting=sum(1 for _ in state.pending()),
            ended_waiting=self._ended_waiting,
            ended=self._ended,
            gated=sum(pod.gated and not pod.node for pod in pods),
            bound_by_others=sum(bool(info.pod.node) and not info.grant for info in state.pods.values()),
            decisions=dict(sorted(self._decisions.items())),
            evictions=dict(sorted(self._evictions[False].items())),
            dry_run_evictions=dict(sorted(self._evictions[True].items())),
            gpus=self._gpu_use(),
            alignment={level: self._alignment[level] for level in levels if self._alignment[level]},
            waits=waits_of(self._waits),
            waiting_pods=tuple(
                WaitingPod(pod.full_name, pod.uid, answer.message, answer.counts())
                for pod, answer in engine.diagnose_waiting()
            ),
            fences=tuple(Fence(*fence) for fence in sorted(fences)),
            overlap_count=self._overlap_count,
            overlaps=tuple(self._overlaps),
            skipped=dict(sorted(self.skipped.items())),
            problem_count=self.problem_count,
            problems=tuple(self.problems),
            counters=counters,
            workloads_without_pods=self.workloads_without_pods(engine),
        )

    def workloads_without_pods(self, engine: Engine) -> tuple[str, ...]:
        """A dump that has lost its UIDs is told by its pods, whose controllers are named after their workloads."""
        owned = (info.pod for info in engine.state.pods.values() if info.pod.lifecycle.controller_name)
        owners = {(pod.namespace, pod.lifecycle.controller_name) for pod in owned} if self.unapplied else set()
        stems = {(space, name.rsplit("-", cuts)[0]) for space, name in owners for cuts in range(name.count("-") + 1)}
        found = (each for each in sorted(self.unapplied) if (each.namespace, each.name) not in stems)
        return tuple(workload_name(each.namespace, each.kind, each.name) for each in found)[:MOST_LISTED]

    def _gpu_use(self) -> GpuUse:
        trend = self.trend
        used, total = (trend.latest[GPU_USED], trend.latest[GPU_TOTAL]) if trend.latest else (0, 0)
        mean = percent(trend.mean(GPU_USED), trend.mean(GPU_TOTAL))
        return GpuUse(total // 100, used / 100, percent(used, total), mean, round(self._peak_percent, 2))


def _fences_on(node: NodeInfo) -> Iterator[tuple[str, str, str]]:
    for kind, pod in node.fencing_pods():
        resident = node.residents[pod.uid]
        yield node.name, kind, holder_name(resident) if resident.is_claim else pod.full_name
    if node.room.claimable and node.room.claimable.stock.is_fenced:
        pods = (each.pod for each in node.residents.values() if CLAIM in each.pod.shape.demand.foreign)
        yield from ((node.name, "slices", pod.full_name) for pod in pods)
