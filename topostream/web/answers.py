"""The page's JSON, route by route. docs/page.md describes it."""

from dataclasses import dataclass
from itertools import islice

import orjson

from streams.allocation.engine import Engine
from streams.allocation.entry import Entry
from streams.allocation.queue import position
from streams.inspection.explainer import status_of
from streams.inspection.trend import FREE_NODES, GPU_TOTAL, GPU_USED, WAITING, figures_of
from streams.inspection.words import describe_demand
from streams.model.fields import Json
from streams.model.instants import SECOND, format_time
from topostream.descheduling import plan_round
from topostream.web.sources import Source


@dataclass(frozen=True, slots=True)
class Question:
    time: int | None
    search: str
    show: str
    offset: int
    limit: int
    pod: str

    def finds(self, words: str) -> bool:
        return all(term in words for term in self.search.lower().split())

    @property
    def page(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


class Answers:
    def __init__(self, source: Source) -> None:
        self._source = source

    def summary(self, question: Question) -> Json:
        engine, now = self._source.at(question.time)
        figures, overview = figures_of(engine), self._source.drawing(question.time).overview()
        return self._source.about() | {
            "time": format_time(now),
            "nodes": len(overview["names"]),
            "free_nodes": figures[FREE_NODES],
            "nodes_in_trouble": sum(overview["trouble"]),
            "gpus": figures[GPU_TOTAL] // 100,
            "gpus_allocated": figures[GPU_USED] / 100,
            "waiting": figures[WAITING],
        }

    def nodes(self, question: Question) -> Json:
        drawing = self._source.drawing(question.time)
        overview = drawing.overview(question.search, question.show)
        return {"overview": overview, "nodes": [drawing.node(name) for name in overview["names"][question.page]]}

    def waiting(self, question: Question) -> Json:
        engine, now = self._source.at(question.time)
        state, parties = engine.state, dict[object, list[Entry]]()
        unplaced = (entry for uid, entry in state.entries.items() if uid not in state.ledger.residents)
        for entry in sorted(unplaced, key=lambda entry: (not state.is_pending(entry), position(entry.pod))):
            pod = entry.pod
            if question.finds(f"{pod.full_name}\n{pod.gang.name if pod.gang else ''}".lower()):
                is_member = pod.gang and entry.role.together and state.is_pending(entry)
                parties.setdefault((pod.gang.name,) if pod.gang and is_member else pod.uid, []).append(entry)
        return {
            "total": len(parties),
            "pods": [_waiting(each, engine, now) for each in list(parties.values())[question.page]],
        }

    def decisions(self, question: Question) -> Json:
        found = (line for words, line in self._source.decisions(question.time) if question.finds(words))
        return {"decisions": [orjson.loads(line) for line in islice(found, question.page.start, question.page.stop)]}

    def plan(self, question: Question) -> Json:
        engine, now = self._source.at(question.time)
        state, policy = engine.state, engine.policy.descheduler
        holds = sorted(
            (hold for hold in state.holds.values() if hold.source), key=lambda hold: (hold.plan, hold.pod.uid)
        )
        under_way = [
            {"pod": hold.pod.full_name, "node": hold.source, "to": hold.grant and hold.grant.node, "plan": hold.plan}
            for hold in holds
        ]
        acts = "off" if not policy.strategies else "dry run" if policy.dry_run else "on"
        return plan_round(engine, now, explain=False).to_dict() | {"descheduler": acts, "under_way": under_way}

    def explain(self, question: Question) -> Json:
        return self._source.explain(question.pod, question.time).to_dict()

    def timeline(self, _: Question) -> Json:
        return {"points": self._source.timeline()}


def _waiting(members: list[Entry], engine: Engine, now: int) -> Json:
    pod, (status, message, _) = members[0].pod, status_of(engine, members[0])
    return {
        "pod": pod.full_name,
        "gang": pod.gang and pod.gang.name,
        "members": len(members),
        "asks": describe_demand(pod.shape.demand),
        "waited_seconds": max(0, now - pod.created) // SECOND,
        "status": status,
        "message": message,
    }
