"""A log, at any of its times."""

from array import array
from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import datetime

from connectors.logs.records import WITH_OBJECT, Record
from streams.allocation import Engine
from streams.inspection.auditor import Auditor
from streams.inspection.cluster_map import ClusterMap
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.estimates.forecast import forecast
from streams.inspection.explanation import Explanation
from streams.inspection.trend import GPU_TOTAL, GPU_USED, WAITING, Trend, figures_of, percent
from streams.model import Json
from streams.model.fields import frozen
from streams.model.instants import format_time
from streams.model.pod import bound_node
from streams.replay.instant import Instant
from streams.replay.recorded import Recorded
from streams.replay.replay import Replay
from topostream import runs
from topostream.archiving import archived
from topostream.auditing import Audit, audit_of, run_audit
from topostream.inputs import Inputs
from topostream.text.terminal import printable
from topostream.web.findings import FindingLog, Findings, beyond, with_the_untimed
from topostream.web.sources import Listed, listed, map_of


class LogSource:
    def __init__(self, inputs: Inputs, recorded: bool, until: datetime | None = None) -> None:
        self._inputs, self._recorded, self._trend = inputs, recorded, Trend()
        self._decisions: list[Listed] = []
        self._decided_at = array("q")
        self._map: ClusterMap | None = None
        self._found: dict[tuple[int, bool], Findings] = {}  # only the latest
        self._has_bindings, inputs.on_record = False, self._note_binding
        with inputs.kept():
            self._run: runs.Run
            self._run, instants = runs.recorded(inputs, until) if recorded else runs.replayed(inputs, until)
            self._auditor = Auditor(self._run.engine)
            if isinstance(self._run, Recorded):
                self._run.before_end = self._auditor.suspects.note_end
            self._archive = archived(self._run, map(self._note, instants), inputs)
            # A replay places pods anew, so what `audit` finds in the log's own bindings takes a second reading.
            is_audited = self._has_bindings and isinstance(self._run, Replay)
            self._audited = FindingLog(run_audit(inputs, until, with_maps=False)[0].findings if is_audited else ())
        self._followed = FindingLog(self._auditor.followed())

    def status(self) -> Json:
        return self.about()

    async def catch_up(self) -> None:
        """Does nothing, since a log is read whole before it is served."""

    def about(self) -> Json:
        times = self._archive.times
        return {
            "mode": "recorded" if self._recorded else "replay",
            "source": printable(self._inputs.name),
            "start": format_time(times[0]),
            "end": format_time(times[-1]),
            "version": 0,
            "as_of": None,
            "warning": None,
        }

    def at(self, time: int | None) -> tuple[Engine, int]:
        return self._archive.at(now := self._within(time)), now

    def engines(self, time: int | None) -> list[Engine]:
        return self._archive.engines_at(self._within(time))

    def drawing(self, time: int | None) -> ClusterMap:
        self._map = map_of(self.at(time)[0], self._archive.is_live, self._map)
        return self._map

    def findings(self, time: int | None, with_stranded: bool) -> Findings:
        engine, now = self.at(time)
        if (key := (now, with_stranded)) not in self._found:
            stranded, tally = self._auditor.stranded(engine) if with_stranded else (), self._inputs.tally
            shown = with_the_untimed(self._followed.at(now), engine, stranded)
            problems = [printable(str(each)) for each in tally.problems]
            self._found = {key: Findings(shown, beyond(shown, self._audited.at(now)), problems, tally.problem_count)}
        return self._found[key]

    def audit(self, time: int | None) -> Audit:
        engine, now = self.at(time)
        from_files = self._inputs.are_files and not self._archive.is_live
        return replace(audit_of(engine, self._auditor, (), (now, now)), from_files=from_files)

    def explain(self, pod: str, time: int | None, estimates: bool) -> Explanation:
        return self._archive.explain(pod, self._within(time), estimates)

    def estimates(self, uids: Collection[str], time: int | None) -> dict[str, Estimate]:
        found: dict[str, Estimate] = {}
        for engine in self.engines(time):
            if own := engine.state.pods.keys() & set(uids):
                found |= forecast(engine, self._within(time), own)
        return found

    def decisions(self, time: int | None) -> Iterator[Listed]:
        return (self._decisions[index] for index in reversed(range(bisect_right(self._decided_at, self._within(time)))))

    def timeline(self) -> list[Json]:
        return [
            {
                "time": format_time(time),
                "gpu_percent": percent(each[GPU_USED], each[GPU_TOTAL]),
                "waiting": round(each[WAITING], 2),
            }
            for time, each in self._trend.series()
        ]

    def _within(self, time: int | None) -> int:
        times = self._archive.times
        return times[-1] if time is None else min(max(time, times[0]), times[-1])

    def _note_binding(self, record: Record) -> None:
        if not self._has_bindings and record.type in WITH_OBJECT and record.item["kind"] == "Pod":
            self._has_bindings = bool(bound_node(record.item))

    def _note(self, instant: Instant) -> Instant:
        self._trend.add(instant.time, figures_of(self._run.engine))
        self._auditor.follow(self._run.engine)
        self._auditor.add(instant.time, instant.changed)
        self._decisions += (listed(each, frozen(each.to_dict())) for each in instant.decisions)
        self._decided_at.extend([instant.time] * len(instant.decisions))
        return instant
