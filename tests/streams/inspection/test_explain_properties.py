"""Explanations against the decisions themselves, over seeded logs."""

import json
import os
import re
from collections import Counter
from datetime import timedelta
from functools import reduce
from itertools import product

import pytest

from streams.allocation import ENGINE_KEY, Engine, team_statuses
from streams.inspection.archive import Archive
from streams.inspection.explainer import explain, pod_named
from streams.model.events import PodEnded
from streams.model.grant import Grant
from streams.model.instants import read_time
from streams.model.objects import read_object
from streams.model.pod import read_pod
from streams.model.policy import Policy
from streams.replay.replay import Replay
from streams.topology.row import NodeRow
from tests.support.job_workloads import job_instants
from tests.support.jobs import GANG
from tests.support.moves import settings
from tests.support.objects import JOINT_ALLOCATE, changed
from tests.support.scenario import record
from tests.support.team_days import team_instants
from tests.support.teams import QUOTA, quota
from tests.support.workloads import crowded_instants, random_instants

WORKLOADS = {
    "upsets": (random_instants, Policy()),
    "moves": (crowded_instants, Policy(descheduler=settings())),
    "jobs": (lambda seed: job_instants(seed, length=35), Policy(hold_after=timedelta(seconds=60))),
    "teams": (team_instants, Policy(hold_after=timedelta(seconds=60), teams={"min_runtime": timedelta(seconds=300)})),
}
SEEDS = range(int(os.environ.get("SEEDS", "3")))
each_log = pytest.mark.parametrize(("workload", "seed"), list(product(WORKLOADS, SEEDS)))


def start(workload, seed):
    make, policy = WORKLOADS[workload]
    run = Replay(policy, lambda _: None)
    return run, run.run([[record(each) for events in make(seed) for each in events]])


def plain_decisions(workload, seed):
    return [each for instant in start(workload, seed)[1] for each in instant.decisions]


def copy_of(engine):
    return Engine(engine.policy, engine.rows.all())


@each_log
def test_it_says_what_was_just_decided_and_changes_nothing(workload, seed):
    run, instants = start(workload, seed)
    engine, tick, told = run.engine, run.engine.tick, Counter()

    def tick_and_ask(now):
        decisions, rows = tick(now, limit=1), engine.rows.all()
        for decision in filter(lambda each: each.type in ("reserve", "unschedulable"), decisions):
            found = explain(engine, engine.state.pods[decision.uid], now)
            if decision.type == "reserve":
                assert (found.status, found.placement.node) == ("placed", decision.node)
            else:
                assert (found.status, found.rejections) == ("waiting", decision.rejections)
                assert found.remedies
            told[decision.type] += 1
        assert engine.rows.all() == rows
        return decisions

    engine.tick = tick_and_ask

    assert [each for instant in instants for each in instant.decisions] == plain_decisions(workload, seed)
    assert told["reserve"]
    assert told["unschedulable"]


@each_log
def test_any_moment_can_be_seen_again(workload, seed):
    run, instants = start(workload, seed)
    archive, states, decisions = Archive(lambda: run.engine), {}, []
    for instant in instants:
        archive.add(instant.time, instant.changed, instant.ended)
        states[instant.time] = run.engine.rows.all()
        decisions += instant.decisions

    assert decisions == plain_decisions(workload, seed)
    for time in sorted(states, key=lambda time: time * 7919 % 104_729):
        assert archive.at(time).rows.all() | {ENGINE_KEY: None} == states[time] | {ENGINE_KEY: None}
        if workload == "teams":
            assert team_statuses(archive.at(time).state) == team_statuses(Engine(run.engine.policy, states[time]).state)


@each_log
def test_the_runner_up_is_where_it_would_have_gone_without_the_winner(workload, seed):
    run, instants = start(workload, seed)
    archive, before, checked = Archive(lambda: run.engine), {}, 0
    watch = run.engine.state.before_reserve

    def keep(entry, decision):
        before[decision] = run.engine.rows.all()
        watch(entry, decision)

    run.engine.watch_reserves(keep)
    for instant in instants:
        archive.add(instant.time, instant.changed, instant.ended)
        for decision in filter(lambda each: each.type == "reserve", instant.decisions):
            found = archive.explain(decision.pod, instant.time)
            placement, held = found.placement, (decision.devices or {}).items()
            if found.uid != decision.uid:
                continue
            assert (placement.node, placement.decision) == (decision.node, decision.id)
            assert placement.alignment == decision.alignment
            assert {(each.type, each.minor) for each in placement.devices} == {
                (kind, each["minor"]) for kind, entries in held for each in entries
            }
            engine = Engine(run.engine.policy, before[decision.id])
            pod, state = engine.state.pods[decision.uid].pod, engine.state
            if pod.gang or pod.relations or pod.uid in state.holds.queued or state.holds.received_by(pod.uid):
                continue
            winner = state.ledger.nodes[decision.node].row.to_dict()
            engine.apply(NodeRow.from_dict(changed(winner, "node.spec.unschedulable", True)))
            other = engine.try_pod(pod)
            expected = (other.node, other.devices) if isinstance(other, Grant) else None
            assert (placement.runner_up and (placement.runner_up.node, placement.runner_up.devices)) == expected
            assert (placement.decided_by == "only node") == (expected is None) == (placement.fitting_nodes == 1)
            checked += 1

    assert checked


def edited(item, change):
    """The manifest as a user would change it."""
    spec, annotations = item["spec"], item["metadata"].setdefault("annotations", {})
    if "all" in change:
        return reduce(edited, change["all"], item)
    if "priority" in change:
        spec["priority"] = change["priority"]
    elif "tolerate" in change:
        spec.setdefault("tolerations", []).extend({"key": key, "operator": "Exists"} for key in change["tolerate"])
    elif "requests" in change:
        for amounts in spec["containers"][0]["resources"].values():
            amounts.update(change["requests"])
    elif change["drop"] == "non-preemptible label":
        del item["metadata"]["labels"][QUOTA + "preemptible"]
    elif change["drop"] == "SamePCIe scope":
        annotations[JOINT_ALLOCATE] = annotations.get(JOINT_ALLOCATE, "{}").replace("SamePCIe", "")
    else:
        for holder in (spec, spec.get("affinity", {}), annotations):
            holder.pop({"volume claims": "volumes"}.get(change["drop"], change["drop"]), None)
            holder.pop(GANG + change["drop"], None)
    return item


def starts_after(remedy, engine, pod, now):
    state = engine.state
    gangs = {gang.name for gang in state.gangs.group_of(pod.gang.name)} if pod.gang else set()
    members = [each.pod for each in state.waiting() if each.pod.gang and each.pod.gang.name in gangs] or [pod]
    for each in members if remedy.change else ():
        if "requests" not in remedy.change or each.shape == pod.shape:
            engine.apply(read_pod(edited(json.loads(each.source), remedy.change)))
    if remedy.kind == "preempt":
        for each in members:
            state.activate(each.uid)
        gainers = {each.for_pod for each in engine.tick(now) if each.reason == "preempt"}
        return not gainers.isdisjoint(each.full_name for each in members)
    for entry in list(state.pods.values()):
        if entry.pod.full_name in remedy.pods and entry.resident():
            engine.apply(PodEnded(entry.pod.uid, "deleted"))
            if entry.pod.uid in state.holds.queued:  # for a gang member's replacement, which does not come
                state.release_hold(state.holds.queued[entry.pod.uid])
    # Only the members beyond a gang's minimum may be left out.
    return any(isinstance(engine.try_pod(state.pods[each.uid].pod), Grant) for each in members)


def test_each_remedy_is_enough():
    tried = Counter()
    for workload, seed in product(WORKLOADS.keys() - {"teams"}, SEEDS):
        run, instants = start(workload, seed)
        for number, instant in enumerate(instants):
            for entry in run.engine.state.waiting()[number % 5 :: 5]:
                found = explain(run.engine, entry, instant.time)
                assert found.status == "waiting"
                blocker = found.members and found.members.blocker and pod_named(run.engine, found.members.blocker).pod
                for remedy in filter(lambda each: each.kind in ("end", "change", "preempt", "move"), found.remedies):
                    case = workload, seed, found.time, found.pod, remedy
                    assert starts_after(remedy, copy_of(run.engine), blocker or entry.pod, instant.time), case
                    tried[remedy.kind] += 1

    assert tried.keys() == {"end", "change", "preempt", "move"}


def edit_quota(engine, change):
    """As an administrator would, in the manifest."""
    known = engine.state.objects.by_uid.get(f"quota-{change['team']}")
    item = json.loads(known.source) if change["quota"] else quota(change["team"])
    for key in change.keys() & {"min", "max"}:
        item["spec"][key] = item["spec"].get(key, {}) | change[key]
    if change.get("lends"):
        del item["metadata"]["labels"][QUOTA + "allow-lent-resource"]
    engine.apply(read_object(item))


def gets_its_room_after(remedy, engine, pod, now):
    """Whether the next tick starts the pod, or evicts for it. The pods that are ahead of it are kept out of that."""
    state, members = engine.state, engine.unit_of(pod.uid).pods
    for change in remedy.quotas:
        edit_quota(engine, change)
    for each in members if remedy.change else ():
        engine.apply(read_pod(edited(json.loads(each.source), remedy.change)))
    if remedy.kind == "release":
        for uid in list(state.teams.quota_holds):
            state.release_quota_hold(uid)
    if until := re.match(r"Wait until (\S+Z),", remedy.message):
        now = read_time(until[1], "time")
    state.choose_queue()
    state.activate(pod.uid)
    decisions, names = engine._cycle.run(state.pods[pod.uid], now), {each.full_name for each in members}
    if remedy.pods:
        return {each.pod for each in decisions if each.for_pod in names} == set(remedy.pods)
    return any(each.type == "reserve" for each in decisions) or pod.uid in state.holds.queued


def test_each_remedy_is_enough_with_teams():
    tried = Counter()
    for seed in range(len(SEEDS) + 1):
        run, instants = start("teams", seed)
        for number, instant in enumerate(instants):
            state = run.engine.state
            for entry in state.waiting()[number % 5 :: 5]:
                found = explain(run.engine, entry, instant.time)
                kinds, case = [each.kind for each in found.remedies], (seed, found.time, found.pod)
                assert "preempt" not in kinds[:-1], case
                for remedy in found.remedies:
                    engine, is_held = copy_of(run.engine), "quota that is held" in remedy.message
                    if remedy.kind in ("quota", "reclaim", "preempt", "change") or is_held:
                        if "all" not in remedy.change:
                            assert gets_its_room_after(remedy, engine, entry.pod, instant.time), (case, remedy)
                    elif remedy.kind == "end":
                        assert starts_after(remedy, engine, entry.pod, instant.time), (case, remedy)
                    tried.update([remedy.kind, *(key for each in remedy.quotas for key in each)])
                if any(cause.startswith("team limit") for cause in found.rejections) and len(found.rejections) == 1:
                    gone = {name for each in found.remedies if each.kind in ("end", "preempt") for name in each.pods}
                    pods = (each.pod for each in state.pods.values() if each.pod.full_name in gone)
                    assert all(
                        found.team.limited_by in [level.name for level in state.teams.of(each).path] for each in pods
                    )
                    assert not {"node", "move"} & set(kinds), case

    assert tried.keys() >= {"quota", "reclaim", "end", "change", "preempt", "min", "max", "lends"}
