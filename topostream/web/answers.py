"""The page's JSON, route by route. docs/json.md describes it."""

from dataclasses import dataclass, replace
from itertools import islice

import orjson

from streams.agents import clock
from streams.inspection.cluster_map import noted_by_node
from streams.inspection.empty_pool import pools_with_nodes
from streams.inspection.search import has_term
from streams.inspection.trend import FREE_NODES, GPU_TOTAL, GPU_USED, WAITING, figures_of
from streams.model import Json
from streams.model.instants import SECOND, format_time
from topostream.descheduling import plan_round, together, with_pending_placed
from topostream.text.audit import unchecked
from topostream.text.descheduling import remarks
from topostream.web.findings import Findings
from topostream.web.sources import Source
from topostream.web.team_answers import has_teams, teams_in
from topostream.web.waiting_answers import is_found, waiting_entry, waiting_units

_MOST_NODES_SEARCHED = 200  # With more, stranded GPUs and why each pod stays are looked for only on request.


@dataclass(frozen=True, slots=True)
class Question:
    time: int | None
    search: str
    show: str
    offset: int
    limit: int
    pod: str
    node: str
    estimates: bool | None
    thorough: bool | None
    by_our_clock: bool

    def finds(self, words: str) -> bool:
        return all(has_term(words, term) for term in self.search.lower().split())

    @property
    def page(self) -> slice:
        return slice(self.offset, self.offset + self.limit)


class Routes:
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
            "not_queued": len(engine.state.pods.keys() - engine.state.ledger.residents.keys()) - figures[WAITING],
            "has_teams": has_teams(engine.state),
            "thorough": self._is_thorough(question),
            **self._findings(question).counts(),
        }

    def nodes(self, question: Question) -> Json:
        drawing, noted = self._source.drawing(question.time), noted_by_node(self._findings(question).shown)
        overview, offset = drawing.overview(question.search, question.show, noted), question.offset
        if question.limit and question.node in overview["names"]:
            offset = overview["names"].index(question.node) // question.limit * question.limit
        names = overview["names"][offset : offset + question.limit]
        nodes = [drawing.node(name, question.search, noted.get(name, ())) for name in names]
        return {"overview": overview, "offset": offset, "nodes": nodes}

    def waiting(self, question: Question) -> Json:
        engine, now = self._source.at(question.time)
        every = waiting_units(engine.state)
        units = [each for each in every if not question.search or is_found(each, engine, question.finds)]
        shown = units[question.page]
        uids = {each[0].pod.uid for each in shown if engine.state.is_pending(each[0])}
        estimates = self._source.estimates(uids, question.time) if question.estimates and uids else {}
        engines = self._source.engines(question.time) if shown else ()
        return {
            "total": len(units),
            "pools": pools_with_nodes(engine),
            "pods_in_all": sum(map(len, every)),
            "pods": [waiting_entry(each, engines, now, estimates.get(each[0].pod.uid)) for each in shown],
        }

    def findings(self, question: Question) -> Json:
        # The findings name the pods on unknown nodes, and a replay's lack of bound pods is no gap in its input.
        audit = replace(self._source.audit(question.time), pods_on_unknown_nodes=0, pending_pods=0)
        return self._findings(question).listed(question.finds, question.page) | {"unchecked": list(unchecked(audit))}

    def teams(self, question: Question) -> Json:
        return teams_in(self._source.at(question.time)[0].state, question.finds, question.page)

    def decisions(self, question: Question) -> Json:
        found = (line for words, line in self._source.decisions(question.time) if question.finds(words))
        return {"decisions": [orjson.loads(line) for line in islice(found, question.page.start, question.page.stop)]}

    def plan(self, question: Question) -> Json:
        engine, then = self._source.at(question.time)
        state, policy, mode = engine.state, engine.policy.descheduler, self._source.about()["mode"]
        victims = sorted(state.victims.values(), key=lambda victim: (victim.plan, victim.pod.uid))
        to = {uid: hold.grant.node for uid, hold in state.holds.planned.items()}
        under_way = [
            {"pod": each.pod.full_name, "node": each.node, "to": to.get(each.pod.uid), "plan": each.plan}
            for each in victims
        ]
        now = clock.now() // SECOND * SECOND if question.by_our_clock and mode != "live" else then
        engines, placed_first = self._source.engines(question.time), 0
        if now != then or (mode == "recorded" and state.count_waiting()):
            waited = sum(each.state.count_waiting() for each in engines)
            engines = [with_pending_placed(each, then, now) for each in engines]
            placed_first = waited - sum(each.state.count_waiting() for each in engines)
        is_thorough = self._is_thorough(question)
        result = together([plan_round(each, now, explain=is_thorough) for each in engines])
        return result.to_dict() | {
            "descheduler": "off" if not policy.strategies else "dry run" if policy.dry_run else "on",
            "under_way": under_way,
            "placed_first": placed_first,
            "thorough": is_thorough,
            "remarks": [f"{title}: {words}." for title, words in remarks(result)],
        }

    def explain(self, question: Question) -> Json:
        return self._source.explain(question.pod, question.time, question.estimates is not False).to_dict()

    def timeline(self, _: Question) -> Json:
        return {"points": self._source.timeline()}

    def _is_thorough(self, question: Question) -> bool:
        if question.thorough is None:
            return len(self._source.at(question.time)[0].state.ledger.nodes) <= _MOST_NODES_SEARCHED
        return question.thorough

    def _findings(self, question: Question) -> Findings:
        return self._source.findings(question.time, with_stranded=self._is_thorough(question))
