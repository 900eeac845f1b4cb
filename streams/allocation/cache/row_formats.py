"""The stored form of each table of the state. This is format version 1, which users have in their topics.

Every stored key is spelled out here, so that renaming a field in the code cannot change it. Some keys therefore differ
from today's field names. A key may be added, with a default for rows that lack it, but never renamed or removed.
Rows hold Kubernetes objects and not our own types, so that they can be parsed again by a later release.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import orjson

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import (
    Backfilled,
    BindFailures,
    MemberMode,
    Overtaking,
    PendingUnreserve,
    PodInfo,
    RoughRoom,
)
from streams.allocation.cache.state import State
from streams.allocation.devices.suspects import DeviceName, Suspect
from streams.allocation.filters.cause import Cause
from streams.allocation.gangs.membership import GangProgress, GangSize
from streams.allocation.holds.budget import HoldBudget
from streams.allocation.holds.history import HoldHistory
from streams.allocation.holds.hold import Hold, Purpose, StarvationScan, SurveyClock
from streams.allocation.holds.plan import Rounds, Victim
from streams.allocation.preemption.attempt import Attempt
from streams.allocation.queue.retry import Retry
from streams.allocation.run_times.history import PastRun, RunHistory
from streams.allocation.scoring.mix import Mix, PodProfile
from streams.allocation.scoring.tiling import HostSize
from streams.allocation.teams.records import PastUse, QuotaHold, TeamClock
from streams.model import Grant, Json
from streams.model.dra.allocation import read_allocation
from streams.model.fields import integer
from streams.model.gang import Success
from streams.model.koordinator.allocation import read_allocations
from streams.model.objects import read_object
from streams.model.pod import read_pod
from streams.topology.row import NodeRow

FORMAT_VERSION = 1


class RowFormat(NamedTuple):
    names: Callable[[State], Iterable[str]]  # those that may have a row; the one row of a table has the name ""
    save: Callable[[State, str], Json | None]  # None if there is no such row
    load: Callable[[MutableState, str, Json | None], object]  # None deletes the row


def _save_grant(grant: Grant) -> Json:
    row: Json = {"node": grant.node, "devices": grant.devices, "alignment": grant.alignment, "volumes": grant.volumes}
    if grant.claims:
        row["claims"] = {name: orjson.loads(allocation.source) for name, allocation in grant.claims.items()}
    return row


def _load_grant(row: Json) -> Grant:
    claims = {name: read_allocation(value) for name, value in row.get("claims", {}).items()}
    allocations = read_allocations(row["devices"] or {})
    return Grant(row["node"], row["devices"], row["alignment"], row.get("volumes"), claims or None, allocations)


def _save_engine(state: State, _: str) -> Json:
    retry, scan, learner = state.queue.retry, state.starvation, state.learner
    row = {"v": FORMAT_VERSION, "decisions": state.decisions_made, "seen": learner.seen, "revise_at": learner.revise_at}
    if learner.hosts_seen:
        row |= {"hosts_seen": learner.hosts_seen, "revise_hosts_at": learner.revise_hosts_at}
    retried = {"nodes": sorted(retry.nodes), "review": retry.everything, "reached": list(retry.reached or ())}
    retried |= {"stirred": retry.object_changed, "placed": retry.pod_arrived, "again": retry.pod_reserved}
    retried |= _save_rare_events(retry)
    scanned = {"passed_over": scan.checked_up_to, "reviewed_at": scan.reviewed_at}
    scanned |= {"nodes_changed": scan.nodes_changed, "eventful": scan.cluster_changed}
    scanned |= {"timed_up_to": scan.timed_up_to, "blocked": scan.is_blocked, "rests_until": scan.timed_rests_until}
    changed = {
        "stirred": state.plans_changed,
        "gangs_changed": bool(state.gangs.changed),
        "backfill": state.may_backfill,
    }
    survey = {"made_at": state.survey.made_at, "due": state.survey.due, "outdated": state.survey.is_outdated}
    teams = {"teams": _save_teams(state.teams.clock, retry)} if state.teams.active or retry.quotas_changed else {}
    return {**row, "retry": retried, **changed, "patience": scanned, "survey": survey, **teams}


def _load_engine(state: MutableState, _: str, row: Json | None) -> None:
    if row:
        retry, scan = row["retry"], row["patience"]
        state.learner.seen, state.learner.revise_at = row.get("seen", 0), row.get("revise_at", 1)
        state.learner.hosts_seen = row.get("hosts_seen", 0)
        state.learner.revise_hosts_at = row.get("revise_hosts_at", 1)
        state.decisions_made, state.plans_changed = row["decisions"], row["stirred"]
        sweep = set(retry["nodes"]), retry["review"], tuple(retry["reached"]) or None
        state.queue.retry = Retry(*sweep, retry["stirred"], retry["placed"], retry["again"])
        _load_rare_events(retry, state.queue.retry)
        changes = scan["nodes_changed"], scan["eventful"]
        timed = scan.get("timed_up_to"), scan.get("blocked", False), scan.get("rests_until", 0)
        state.may_backfill = row.get("backfill", False)
        state.starvation = StarvationScan(scan["passed_over"], scan["reviewed_at"], *changes, *timed)
        survey = row.get("survey")
        state.survey = SurveyClock(survey["made_at"], survey["due"], survey["outdated"]) if survey else SurveyClock()
        state.teams.clock = _load_teams(row["teams"], state.queue.retry) if "teams" in row else TeamClock()


def _save_rare_events(retry: Retry) -> Json:
    row: Json = {"gangs_or_victims": True} if retry.gangs_or_victims_changed else {}
    if retry.selectors or retry.next_selectors:
        row |= {"selectors": sorted(retry.selectors), "next_selectors": sorted(retry.next_selectors)}
    return row | {"labels": sorted(retry.labels), "relabelled": sorted(retry.relabelled)} if retry.labels else row


def _load_rare_events(row: Json, retry: Retry) -> None:
    retry.gangs_or_victims_changed = row.get("gangs_or_victims", False)
    retry.selectors, retry.next_selectors = set(row.get("selectors", ())), set(row.get("next_selectors", ()))
    retry.labels, retry.relabelled = set(row.get("labels", ())), set(row.get("relabelled", ()))


def _save_teams(clock: TeamClock, retry: Retry) -> Json:
    row: Json = {"decayed_at": clock.decayed_at, "wants_reclaim": clock.wants_reclaim}
    row |= {"reclaim_at": clock.reclaim_at, "review_at": clock.review_at}
    row |= {"freed": sorted(retry.teams), "quotas_changed": retry.quotas_changed}
    return row | {"reclaims": retry.reclaims, "passed": sorted(retry.passed), "neighbours": retry.neighbours}


def _load_teams(row: Json, retry: Retry) -> TeamClock:
    retry.teams, retry.quotas_changed = set(row["freed"]), row["quotas_changed"]
    retry.reclaims, retry.passed, retry.neighbours = row["reclaims"], list(row["passed"]), row["neighbours"]
    return TeamClock(row["decayed_at"], row["wants_reclaim"], row["reclaim_at"], row["review_at"])


def _save_past_use(state: State, team: str) -> Json | None:
    past = state.teams.past.get(team)
    return past and {"average": past.average, "since": past.since, "borrowed": past.borrowed}


def _load_past_use(state: MutableState, team: str, row: Json | None) -> None:
    state.set_past_use(
        team, PastUse(*(integer(row[key], key) for key in ("average", "since", "borrowed"))) if row else None
    )


def _save_quota_hold(state: State, uid: str) -> Json | None:
    hold = state.teams.quota_holds.get(uid)
    return hold and {"team": hold.team, "resource": hold.resource, "amount": hold.amount, "needed_at": hold.needed_at}


def _load_quota_hold(state: MutableState, uid: str, row: Json | None) -> None:
    state.set_quota_hold(uid, QuotaHold(row["team"], row["resource"], row["amount"], row["needed_at"]) if row else None)


def _save_rounds(state: State, _: str) -> Json | None:
    rounds = state.rounds
    return None if rounds == Rounds() else {"latest": rounds.latest, "dry_plans": list(rounds.dry_plans)}


def _load_rounds(state: MutableState, _: str, row: Json | None) -> None:
    state.set_rounds(Rounds(row["latest"], tuple(row["dry_plans"])) if row else Rounds())


def _save_mix(state: State, _: str) -> Json | None:
    mix = state.learner.mix
    row = {"samples": [each.to_text() for each in mix.samples], "shares": list(map(list, mix.shares))}
    figures = {"multi_gpu_permille": mix.multi_gpu_permille, "gpu_memory": mix.gpu_memory, "scale": mix.scale}
    hosts = {"host_samples": [each.to_text() for each in mix.host_samples]} if mix.host_samples else {}
    return None if mix == Mix() else {**row, **figures, **hosts}


def _load_mix(state: MutableState, _: str, row: Json | None) -> None:
    if not row:
        state.learner.mix = Mix()
    else:
        samples, shares = tuple(map(PodProfile.from_text, row["samples"])), tuple(map(tuple, row["shares"]))
        hosts = tuple(map(HostSize.from_text, row.get("host_samples", ())))
        state.learner.mix = Mix(samples, shares, row["multi_gpu_permille"], row["gpu_memory"], row["scale"], hosts)


def _load_host_size(state: MutableState, name: str, row: Json | None) -> None:
    if row:
        state.learner.host_weights[HostSize.from_text(name).to_text()] = integer(row["weight"], "weight")
    else:
        state.learner.host_weights.pop(name, None)


def _load_profile(state: MutableState, name: str, row: Json | None) -> None:
    if row:
        state.learner.weights[PodProfile.from_text(name).to_text()] = integer(row["weight"], "weight")
    else:
        state.learner.weights.pop(name, None)


def _save_node(state: State, name: str) -> Json | None:
    return row.to_dict() if (row := state.ledger.row_of(name)).node else None


def _load_node(state: MutableState, name: str, row: Json | None) -> None:
    state.set_node(NodeRow.from_dict(row) if row else NodeRow(name))


def _save_pod(state: State, uid: str) -> Json | None:
    if not (info := state.pods.get(uid)):
        return None
    total, nodes, retry_at = info.failures
    return {
        "object": orjson.loads(info.pod.source),
        "grant": info.grant and _save_grant(info.grant),
        "decision": info.decision,
        "reserved_at": info.reserved_at,
        "failures": {"total": total, "nodes": list(nodes), "retry_at": retry_at} if total or retry_at else None,
        "tried": info.tried,
        "causes": None if info.causes is None else sorted(map(str, info.causes)),
        "held_until": info.held_until,
        "waiting_since": info.waiting_since,
        "restless": info.needs_more_than_room,
        "role": info.mode.value,
        "told_of": info.told_of,
        "told_at": info.told_at,
        "reason": info.reason,
        "nominated_node": info.nominated_node,
    } | _save_start(info)


def _save_start(info: PodInfo) -> Json:
    """The keys that few pods have."""
    row: Json = {"predicted": info.predicted} if info.predicted else {}
    if passed := info.overtaking:
        row["overtaking"] = {"room": list(passed.room), "by_reclaim": passed.by_reclaim}
    if early := info.backfilled:
        row["backfilled"] = {"until": early.until, "limit": early.limit, "evictable": early.may_be_evicted}
    return row


def _load_start(row: Json) -> tuple[Overtaking | None, int, Backfilled | None]:
    passed, early = row.get("overtaking"), row.get("backfilled")
    overtaking = Overtaking(RoughRoom(*passed["room"]), passed["by_reclaim"]) if passed else None
    backfilled = Backfilled(early["until"], early["limit"], early["evictable"]) if early else None
    return overtaking, row.get("predicted", 0), backfilled


def _load_pod(state: MutableState, uid: str, row: Json | None) -> None:
    if not row:
        return state.drop_pod(uid)
    grant = _load_grant(row["grant"]) if row["grant"] else None
    causes, failed = None if row["causes"] is None else frozenset(map(Cause.load, row["causes"])), row["failures"]
    failures = BindFailures(failed["total"], tuple(failed["nodes"]), failed["retry_at"]) if failed else BindFailures()
    queued = row["tried"], causes, row["held_until"], row["waiting_since"], row["restless"], MemberMode(row["role"])
    pod, decision = read_pod(row["object"]), row["decision"]
    told = row.get("told_of", ""), row.get("told_at", 0), row.get("reason", ""), row.get("nominated_node")
    return state.set_pod(PodInfo(pod, grant, decision, row["reserved_at"], failures, *queued, *told, *_load_start(row)))


def _save_unreserve(state: State, uid: str) -> Json | None:
    if not (owed := state.unreserves.get(uid)):
        return None
    return {
        "pod": owed.full_name,
        "uid": uid,
        "reason": owed.reason,
        "grant": _save_grant(owed.grant),
        "pool": owed.pool,
    }


def _load_unreserve(state: MutableState, uid: str, row: Json | None) -> None:
    owed = PendingUnreserve(row["pod"], uid, row["reason"], _load_grant(row["grant"]), row["pool"]) if row else None
    state.set_unreserve(uid, owed)


def _save_plan_part(state: State, uid: str) -> Json | None:
    """One row has both the victim and the planned hold of that UID. Either may be missing."""
    victim, hold = state.victims.get(uid), state.holds.planned.get(uid)
    if not (part := victim or hold):
        return None
    return {
        "pod": orjson.loads(part.pod.source),
        "source": victim.node if victim else "",
        "grant": hold and _save_grant(hold.grant),
        "plan": part.plan,
        "until": part.until,
        "claimant": hold.recipient if hold else "",
        "forerunners": list(victim.waiting_siblings if victim else ()),
        "preempted": bool(victim and victim.preempted),
    }


def _load_plan_part(state: MutableState, uid: str, row: Json | None) -> None:
    state.drop_from_plan(uid)
    if row:
        pod, plan, until = read_pod(row["pod"]), row["plan"], row["until"]
        if row["source"]:
            state.set_victim(Victim(pod, row["source"], plan, until, row["preempted"], tuple(row["forerunners"])))
        if row["grant"]:
            purpose = Purpose.REPLACEMENT if row["source"] else Purpose.DEFRAGMENTATION
            state.set_hold(Hold(pod, _load_grant(row["grant"]), purpose, until, plan=plan, recipient=row["claimant"]))


def _save_queued_hold(state: State, uid: str) -> Json | None:
    if not (hold := state.holds.queued.get(uid)):
        return None
    row = {"pod": orjson.loads(hold.pod.source), "grant": _save_grant(hold.grant), "purpose": hold.purpose.value}
    row |= {"owner": hold.owner} | ({"reclaimed": True} if hold.is_reclaimed else {})
    row |= {"due": hold.due} if hold.due else {}
    return row | {"until": hold.until, "blockers": list(hold.blockers), "order": hold.order, "since": hold.since}


def _load_queued_hold(state: MutableState, uid: str, row: Json | None) -> None:
    if not row:
        return state.drop_hold(state.holds.queued.get(uid))
    terms = Purpose(row["purpose"]), row["until"], tuple(row["blockers"]), row["order"], row["since"]
    hold = Hold(read_pod(row["pod"]), _load_grant(row["grant"]), *terms)
    added = {"owner": row.get("owner", ""), "is_reclaimed": row.get("reclaimed", False), "due": row.get("due", 0)}
    return state.set_hold(hold._replace(**added))


def _save_budget(state: State, pool: str) -> Json | None:
    if not (budget := state.hold_budgets.get(pool)):
        return None
    row = {"spent": budget.spent, "at": budget.at, "cost": budget.cost, "income": budget.income}
    return {**row, "size": budget.size, "most_debt": budget.most_debt, "payers": list(budget.payers)}


def _load_budget(state: MutableState, pool: str, row: Json | None) -> None:
    if not row:
        return state.set_hold_budget(pool, None)
    amounts = row["spent"], row["at"], row["cost"], row["income"], row["size"], row["most_debt"]
    return state.set_hold_budget(pool, HoldBudget(*amounts, tuple(row["payers"])))


def _save_history(state: State, owner: str) -> Json | None:
    if not (history := state.hold_histories.get(owner)):
        return None
    row = {"lapses": list(map(list, history.lapses)), "returns": history.returns, "has_lapsed": history.has_lapsed}
    services = {name: list(known) for name, known in sorted(history.services.items())}
    passes_left = dict(sorted(history.passes_left.items()))
    return {
        **row,
        "spent_before": history.spent_before,
        "services": services,
        "passes_left": passes_left,
        "misled": history.is_misled,
    }


def _load_history(state: MutableState, owner: str, row: Json | None) -> None:
    if not row:
        return state.set_hold_history(owner, None)
    lapses = tuple(map(tuple, row["lapses"])), row["returns"], row["has_lapsed"], row["spent_before"]
    services = {name: (revision, count) for name, (revision, count) in row["services"].items()}
    return state.set_hold_history(owner, HoldHistory(*lapses, services, row["passes_left"], row.get("misled", False)))


def _save_runs(state: State, kind: str) -> Json | None:
    if not (history := state.run_times.histories.get(kind)):
        return None
    row = {"runs": list(map(list, history.runs)), "undated": sorted(map(list, history.undated))}
    return {**row, "changed_at": history.changed_at, "doubted_until": history.doubted_until}


def _load_runs(state: MutableState, kind: str, row: Json | None) -> None:
    if not row:
        return state.set_run_history(kind, None)
    runs = tuple(PastRun(integer(length, "a length"), integer(limit, "a limit")) for length, limit in row["runs"])
    undated = tuple((started, limit) for started, limit in row["undated"])
    return state.set_run_history(kind, RunHistory(runs, row["changed_at"], row["doubted_until"], undated))


def _save_attempt(state: State, uid: str) -> Json | None:
    if not (attempt := state.attempts.get(uid)):
        return None
    row = {"plan": attempt.plan, "node": attempt.node, "neighbours": list(attempt.neighbours)}
    denials = {"denied_on": list(attempt.denied_on), "denial": attempt.denial, "retry_at": attempt.retry_at}
    return {**row, "bind_failures": attempt.bind_failures, "losses": attempt.losses, **denials}


def _load_attempt(state: MutableState, uid: str, row: Json | None) -> None:
    if not row:
        return state.set_attempt(uid, None)
    latest = row["plan"], row["node"], tuple(row["neighbours"]), row["bind_failures"]
    denials = tuple(row["denied_on"]), row["denial"], row["retry_at"]
    return state.set_attempt(uid, Attempt(*latest, row["losses"], *denials))


def _save_gang(state: State, name: str) -> Json | None:
    if not (gang := state.gangs.progress.get(name)):
        return None
    row: Json = {"started": gang.started, "succeeded": gang.succeeded, "short_since": gang.half_bound_since}
    row |= {"failures": gang.failures, "retried": list(gang.retried)}
    if gang.size != GangSize():
        row |= {"size": gang.size.whole, "size_for_now": gang.size.for_now, "settles_at": gang.size.settles_at}
    return {**row, "overdue": gang.overdue, "due": gang.review_at, "owner": gang.job, "partners": list(gang.partners)}


def _load_gang(state: MutableState, name: str, row: Json | None) -> None:
    if not row:
        return state.set_progress(name, GangProgress())
    values = row["started"], row["succeeded"], row["short_since"], row["overdue"], row["due"], row["owner"]
    failures = row.get("failures", 0), tuple(row.get("retried", ()))
    size = GangSize(row.get("size"), row.get("size_for_now"), row.get("settles_at"))
    return state.set_progress(name, GangProgress(*values, tuple(row["partners"]), *failures, size))


def _save_success(state: State, uid: str) -> Json | None:
    success = state.gangs.successes.get(uid)
    return success and {"gang": success.gang, "controller": success.controller}


def _load_success(state: MutableState, uid: str, row: Json | None) -> None:
    state.set_success(uid, Success(row["gang"], row["controller"]) if row else None)


def _save_object(state: State, uid: str) -> Json | None:
    return {"object": orjson.loads(item.source)} if (item := state.objects.by_uid.get(uid)) else None


def _load_object(state: MutableState, uid: str, row: Json | None) -> None:
    state.set_object(uid, read_object(row["object"]) if row else None)


def _save_suspects(state: State, node: str) -> Json | None:
    rows = [
        {"type": type_, "minor": minor, "vf": vf, "workload": workload, "failed": list(map(list, failed)), "time": time}
        for (type_, minor, vf), workload, failed, time in state.suspects.get(node, ())
    ]
    return {"devices": rows} if rows else None


def _load_suspects(state: MutableState, node: str, row: Json | None) -> None:
    def load(each: Json) -> Suspect:
        device = DeviceName(each["type"], each["minor"], each["vf"])
        return Suspect(device, each["workload"], tuple(map(tuple, each["failed"])), each["time"])

    state.set_suspects(node, tuple(map(load, row["devices"] if row else ())))


def _numbers(key: str, table: Callable[[State], dict[str, int]]) -> RowFormat:
    """The format of a table whose rows are one number each."""

    def load(state: MutableState, name: str, row: Json | None) -> None:
        table(state).update({name: integer(row[key], key)}) if row else table(state).pop(name, None)

    return RowFormat(table, lambda state, name: {key: table(state)[name]} if name in table(state) else None, load)


FORMATS = {
    "engine": RowFormat(lambda _: [""], _save_engine, _load_engine),
    "rounds": RowFormat(lambda _: [""], _save_rounds, _load_rounds),
    "mix": RowFormat(lambda _: [""], _save_mix, _load_mix),
    "node": RowFormat(lambda state: state.ledger.nodes, _save_node, _load_node),
    "pod": RowFormat(lambda state: state.pods, _save_pod, _load_pod),
    "undo": RowFormat(lambda state: state.unreserves, _save_unreserve, _load_unreserve),
    "hold": RowFormat(lambda state: state.victims | state.holds.planned, _save_plan_part, _load_plan_part),
    "earmark": RowFormat(lambda state: state.holds.queued, _save_queued_hold, _load_queued_hold),
    "budget": RowFormat(lambda state: state.hold_budgets, _save_budget, _load_budget),
    "history": RowFormat(lambda state: state.hold_histories, _save_history, _load_history),
    "runs": RowFormat(lambda state: state.run_times.histories, _save_runs, _load_runs),
    "attempt": RowFormat(lambda state: state.attempts, _save_attempt, _load_attempt),
    "shield": _numbers("until", lambda state: state.protected_until),
    "gang": RowFormat(lambda state: state.gangs.progress, _save_gang, _load_gang),
    "success": RowFormat(lambda state: state.gangs.successes, _save_success, _load_success),
    "object": RowFormat(lambda state: state.objects.by_uid, _save_object, _load_object),
    "suspect": RowFormat(lambda state: state.suspects, _save_suspects, _load_suspects),
    "team": RowFormat(lambda state: state.teams.past, _save_past_use, _load_past_use),
    "quota": RowFormat(lambda state: state.teams.quota_holds, _save_quota_hold, _load_quota_hold),
    "quota-budget": _numbers("paid_up_at", lambda state: state.teams.paid_up_at),
    "release": _numbers("since", lambda state: state.releasing_since),
    "eviction": _numbers("time", lambda state: state.last_evictions),
    "kind": _numbers("weight", lambda state: state.learner.weights)._replace(load=_load_profile),
    "cpu-kind": _numbers("weight", lambda state: state.learner.host_weights)._replace(load=_load_host_size),
}
