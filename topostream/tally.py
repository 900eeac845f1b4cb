"""Adds up a replay as it goes, without keeping its decisions."""

from array import array
from collections import Counter
from dataclasses import asdict

import numpy as np

from connectors.logs.problems import Problem
from streams.allocation.engine import Engine
from streams.allocation.refusal import Refusal
from streams.allocation.search.alignment import Alignment
from streams.model.instants import SECOND, format_time
from streams.simulation.journal_replay import JournalReplay
from streams.simulation.replay import Instant, Overlap, Replay
from topostream.summary import MOST_LISTED, Fence, GpuUse, Summary, WaitingPod, Waits


class Tally:
    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self._events = self._ended_waiting = self._problem_count = self._overlap_count = 0
        self._problems: list[Problem] = []
        self._overlaps: list[Overlap] = []
        self._decisions: Counter[str] = Counter()
        self._alignment: Counter[str] = Counter()
        self._evictions: dict[bool, Counter[str]] = {False: Counter(), True: Counter()}  # real, and dry
        self._replacements: set[str] = set()  # until they are placed
        self._waiting_since: dict[str, int] = {}
        self._waits = array("q")
        self._span: tuple[int, int] | None = None
        self._gpu_used = self._gpu_total = self._gpu_used_time = self._gpu_total_time = 0
        self._peak_percent = 0.0

    def add_problem(self, problem: Problem) -> None:
        self._problem_count += 1
        if len(self._problems) < MOST_LISTED:
            self._problems.append(problem)

    def add_instant(self, instant: Instant, engine: Engine) -> None:
        self._events += instant.events
        self._overlap_count += len(instant.overlaps)
        self._overlaps += instant.overlaps[: MOST_LISTED - len(self._overlaps)]
        self._replacements.update(instant.replacements)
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

        start, previous = self._span or (instant.time, instant.time)
        self._span = start, instant.time
        self._gpu_used_time += self._gpu_used * (instant.time - previous)
        self._gpu_total_time += self._gpu_total * (instant.time - previous)
        self._gpu_used, self._gpu_total = engine.gpu_percent()
        self._peak_percent = max(self._peak_percent, _percent(self._gpu_used, self._gpu_total))

    def summary(self, run: Replay | JournalReplay, policy_without_effect: tuple[str, ...]) -> Summary:
        engine, state = run.engine, run.engine.state
        counters = asdict(engine.counters) | asdict(run.round_counters)  # before the explanations below add to them
        waiting = [entry.pod for entry in state.waiting()]
        pods = [entry.pod for entry in state.entries.values()]
        levels = (level.name.lower() for level in Alignment)
        fences = (
            (account.row.name, kind, pod.full_name)
            for account in state.ledger.nodes()
            for kind, pod in account.fencers()
        )
        return Summary(
            journal=isinstance(run, JournalReplay),
            events=self._events,
            start=self._span and format_time(self._span[0]),
            end=self._span and format_time(self._span[1]),
            nodes=sum(1 for _ in state.ledger.nodes()),
            gpu_nodes_without_device=sum(
                not account.room.devices and account.room.gpu_percent > 0 for account in state.ledger.nodes()
            ),
            placed=self._decisions["reserve"],
            waiting=len(waiting),
            ended_waiting=self._ended_waiting,
            gated=sum(pod.gated and not pod.node for pod in pods),
            bound_by_others=sum(bool(entry.pod.node) and not entry.grant for entry in state.entries.values()),
            decisions=dict(sorted(self._decisions.items())),
            evictions=dict(sorted(self._evictions[False].items())),
            dry_run_evictions=dict(sorted(self._evictions[True].items())),
            gpus=self._gpu_use(),
            alignment={level: self._alignment[level] for level in levels if self._alignment[level]},
            waits=self._wait_figures(),
            waiting_pods=tuple(
                WaitingPod(pod.full_name, pod.uid, *answer)
                for pod in waiting
                if isinstance(answer := engine.try_pod(pod), Refusal)
            ),
            fences=tuple(Fence(*fence) for fence in sorted(fences)),
            overlap_count=self._overlap_count,
            overlaps=tuple(self._overlaps),
            skipped=dict(sorted(self.skipped.items())),
            problem_count=self._problem_count,
            problems=tuple(self._problems),
            policy_without_effect=policy_without_effect,
            counters=counters,
        )

    def _gpu_use(self) -> GpuUse:
        at_end = _percent(self._gpu_used, self._gpu_total)
        mean = _percent(self._gpu_used_time, self._gpu_total_time) if self._gpu_total_time else at_end
        return GpuUse(self._gpu_total // 100, self._gpu_used / 100, at_end, mean, self._peak_percent)

    def _wait_figures(self) -> Waits:
        seconds = np.array(self._waits or [0]) / SECOND
        ranks = np.percentile(seconds, [50, 95, 100], method="inverted_cdf")
        return Waits(int(np.count_nonzero(seconds)), *(round(float(each), 3) for each in (seconds.mean(), *ranks)))


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0
