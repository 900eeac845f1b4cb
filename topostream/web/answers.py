"""The page's JSON, route by route. docs/page.md describes it."""

from dataclasses import asdict, dataclass
from itertools import islice

import orjson

from streams.allocation import Engine, PodInfo, in_fair_order, queue_order
from streams.inspection.estimates.estimate import Estimate
from streams.inspection.explainer import status_of
from streams.inspection.standing import has_team
from streams.inspection.trend import FREE_NODES, GPU_TOTAL, GPU_USED, WAITING, figures_of
from streams.inspection.words import describe_asks
from streams.model import Json
from streams.model.instants import SECOND, format_time
from topostream.descheduling import plan_round
from topostream.web.sources import Source
from topostream.web.team_answers import has_teams, teams_in


@dataclass(frozen=True, slots=True)
class Question:
    time: int | None
    search: str
    show: str
    offset: int
    limit: int
    pod: str
    estimates: bool | None

    def finds(self, words: str) -> bool:
        return all(term in words for term in self.search.lower().split())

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
            "has_teams": has_teams(engine.state),
        }

    def nodes(self, question: Question) -> Json:
        drawing = self._source.drawing(question.time)
        overview = drawing.overview(question.search, question.show)
        return {"overview": overview, "nodes": [drawing.node(name) for name in overview["names"][question.page]]}

    def waiting(self, question: Question) -> Json:
        engine, now = self._source.at(question.time)
        state, units = engine.state, dict[object, list[PodInfo]]()
        unplaced = (info for uid, info in state.pods.items() if uid not in state.ledger.residents)
        turns = {info.pod.uid: turn for turn, info in enumerate(in_fair_order(state) if state.teams.active else ())}

        def place(info: PodInfo) -> tuple[object, ...]:
            return not state.is_pending(info), turns.get(info.pod.uid, len(turns)), queue_order(info.pod)

        for info in sorted(unplaced, key=place):
            pod, team = info.pod, question.search and _team_of(info, engine)
            words = pod.full_name, pod.gang and pod.gang.name, team and f"team={team}"
            if question.finds("\n".join(filter(None, words)).lower()):
                gang = info.starts_with if state.is_pending(info) else None
                units.setdefault((gang,) if gang else pod.uid, []).append(info)
        shown = list(units.values())[question.page]
        uids = {each[0].pod.uid for each in shown if state.is_pending(each[0])}
        estimates = self._source.estimates(uids, question.time) if question.estimates and uids else {}
        return {
            "total": len(units),
            "pods": [_waiting(each, engine, now, estimates.get(each[0].pod.uid)) for each in shown],
        }

    def teams(self, question: Question) -> Json:
        return teams_in(self._source.at(question.time)[0].state, question.finds, question.page)

    def decisions(self, question: Question) -> Json:
        found = (line for words, line in self._source.decisions(question.time) if question.finds(words))
        return {"decisions": [orjson.loads(line) for line in islice(found, question.page.start, question.page.stop)]}

    def plan(self, question: Question) -> Json:
        engine, now = self._source.at(question.time)
        state, policy = engine.state, engine.policy.descheduler
        victims = sorted(state.victims.values(), key=lambda victim: (victim.plan, victim.pod.uid))
        to = {uid: hold.grant.node for uid, hold in state.holds.planned.items()}
        under_way = [
            {"pod": each.pod.full_name, "node": each.node, "to": to.get(each.pod.uid), "plan": each.plan}
            for each in victims
        ]
        acts = "off" if not policy.strategies else "dry run" if policy.dry_run else "on"
        return plan_round(engine, now, explain=False).to_dict() | {"descheduler": acts, "under_way": under_way}

    def explain(self, question: Question) -> Json:
        return self._source.explain(question.pod, question.time, question.estimates is not False).to_dict()

    def timeline(self, _: Question) -> Json:
        return {"points": self._source.timeline()}


def _team_of(info: PodInfo, engine: Engine) -> str | None:
    return engine.state.teams.of(info.pod).name if has_team(engine.state, info.pod) else None


def _waiting(members: list[PodInfo], engine: Engine, now: int, estimate: Estimate | None) -> Json:
    pod, (status, message, _) = members[0].pod, status_of(engine, members[0])
    return {
        "pod": pod.full_name,
        "gang": pod.gang and pod.gang.name,
        "team": _team_of(members[0], engine),
        "members": len(members),
        "asks": describe_asks(pod),
        "waited_seconds": max(0, now - pod.created) // SECOND,
        "status": status,
        "message": message,
        "estimate": estimate and asdict(estimate),
    }
