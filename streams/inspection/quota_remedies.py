"""What would let a pod start where there are teams: a changed quota, the end of its team's own pods, or a reclaim."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

from streams.allocation import Diagnosis, Engine, Resident, SchedulingUnit, Trial, VictimSet, WaitForPods
from streams.inspection.borrowers import reclaim_setting
from streams.inspection.explanation import Remedy
from streams.inspection.overage import Overage, overage_of, room_without_limits
from streams.inspection.quota_trial import QuotaTrial
from streams.inspection.remedy_words import reclaiming, starting
from streams.inspection.words import counted, holders_of, some
from streams.model import Assignment, Pod
from streams.model.evictors import KAI_PREEMPTIBILITY
from streams.model.koordinator import names
from streams.model.quota import IN_THE_POLICY, Quota
from streams.model.quota_resources import GPUS, MODEL_PREFIX, NON_PREEMPTIBLE, is_of_gpus, quota_amounts
from streams.model.wording import lowered

_MOST_RAISES = 8
_MOST_SPARED = 32
_NEW = "new"  # the UID of a quota that would have to be made


class _WaitForOwnPods(WaitForPods):
    def __init__(self, engine: Engine, unit: SchedulingUnit, uids: Collection[str]) -> None:
        super().__init__(engine.state, unit)
        self._uids = frozenset(uids)
        self.key = self.key, self._uids

    def exempts(self, pod: Pod) -> bool:
        return pod.uid not in self._uids


class QuotaRemedies:
    """For a unit that has passed its prefilter."""

    def __init__(self, engine: Engine, unit: SchedulingUnit, now: int) -> None:
        self._engine, self._unit, self._now, self._teams = engine, unit, now, engine.state.teams
        self.notes: list[str] = []
        self.room = room_without_limits(engine, unit)
        self.lacks_room = not self.room or bool(self.room.victims)
        self._places = self.room.assignments if self.room else []
        self.over = overage_of(engine, unit, () if self.lacks_room else self._places)

    @cached_property
    def trial(self) -> QuotaTrial:
        return QuotaTrial(self._engine)

    def of_quotas(self) -> list[Remedy]:
        """Those that change a quota or the pod's label, or wait for held quota."""
        found: list[Remedy | None] = []
        if over := self.over:
            found += self._release(over), self._lending(over), self._preemptible(over), self._raised()
        if self.lacks_room and not any(each and each.kind == "quota" for each in found):
            found.append(self._larger_guarantee())
        return list(filter(None, found))

    def raise_alone(self) -> str | None:
        """The change that would end its wait for quota, although it would then wait for room."""
        advice = self._advice() if self._raise_limits() and self.trial.edits else None
        self.trial.undo()
        return advice

    def own_pods_to_end(self, over: Overage) -> tuple[list[Resident], list[Assignment]] | None:
        """Those of its own team if they are enough, or else any under the team whose limit it is."""
        self._teams.refresh()
        scopes = dict.fromkeys((self._teams.of(self._unit.pods[0]), self._teams.tree.teams[over.team]))
        policies = [_WaitForOwnPods(self._engine, self._unit, team.residents) for team in scopes if team.parent]
        policies += [] if over.name else [_WaitForOwnPods(self._engine, self._unit, self._teams.charges)]
        return next(filter(None, map(self._ending_under, policies)), None)

    def _ending_under(self, policy: WaitForPods) -> tuple[list[Resident], list[Assignment]] | None:
        engine, unit, ledger = self._engine, self._unit, self._engine.state.ledger
        with unit.without_its_holds(engine.state), self._teams.without_limits():
            if not (room := engine.victim_search.run(unit, policy)):
                return None
        gone = list(room.victims)
        with Trial(ledger, without=[each.pod.uid for each in gone]) as trial:
            while over := overage_of(engine, unit, room.assignments):
                if not (more := self._enough_for(over, policy)):
                    return None
                gone += more
                trial.remove(each.pod.uid for each in more)
        if not (result := self._without(gone)):
            return None
        for spared in gone[::-1][:_MOST_SPARED]:
            if fewer := self._without(rest := [each for each in gone if each is not spared]):
                gone, result = rest, fewer
        return (gone, result) if gone else None

    def _enough_for(self, over: Overage, policy: WaitForPods) -> list[Resident]:
        """The largest pods, and last the smallest that makes up the rest."""
        self._teams.refresh()
        residents, charges = self._engine.state.ledger.residents, self._teams.charges
        users = (uid for uid in self._teams.tree.teams[over.team].residents if policy.may_go(residents[uid]))
        sizes = sorted(
            (charges[uid].amounts[over.resource], uid) for uid in users if over.resource in charges[uid].amounts
        )
        chosen, lacking = [], over.lacking
        while sizes and lacking > 0:
            index = next(n for n, each in enumerate(sizes) if each[0] >= lacking) if sizes[-1][0] >= lacking else -1
            size, uid = sizes.pop(index)
            chosen.append(residents[uid])
            lacking -= size
        return chosen

    def _without(self, gone: Sequence[Resident]) -> list[Assignment] | None:
        with Trial(self._engine.state.ledger, without=[each.pod.uid for each in gone]):
            result = self._engine.unit_placer.place(self._unit)
        return None if isinstance(result, Diagnosis) else result

    def _release(self, over: Overage) -> Remedy | None:
        if not over.held_for:
            return None
        rows, key = self.trial.engine.rows, f"quota/{over.held_for}"
        held, holder = rows.snapshot(key), self._engine.state.pods[over.held_for].pod.full_name
        rows.restore({key: None})
        advice = f"Wait until the quota that is held for {holder} is released, unless that pod takes it"
        remedy = self._outcome("release", advice, self.trial.engine, self._unit)
        rows.restore({key: held})
        return remedy

    def _lending(self, over: Overage) -> Remedy | None:
        if not over.is_unlent:
            return None
        self._teams.refresh()
        limit, own = self._teams.tree.teams[over.team], self._teams.of(self._unit.pods[0])
        below = (team for team in self._teams.tree.teams.values() if limit in team.path[1:] and team not in own.path)
        idle = {team: team.unlent(over.resource) - team.counted(over.resource) for team in below}
        keepers = sorted((team for team in idle if idle[team] > 0), key=lambda team: (-idle[team], team.name))
        lacking, fewest = over.lacking, 0
        while lacking > 0 and fewest < len(keepers):
            lacking, fewest = lacking - idle[keepers[fewest]], fewest + 1
        for count in dict.fromkeys((fewest, len(keepers))):
            for quota in filter(None, (team.quota for team in keepers[:count])):
                self.trial.lend(quota)
            if remedy := self._tried():
                return remedy
        return None

    def _preemptible(self, over: Overage) -> Remedy | None:
        if not over.resource.startswith(NON_PREEMPTIBLE):
            return None
        keys = [
            key
            for key in (names.QUOTA_PREEMPTIBLE, KAI_PREEMPTIBILITY)
            if any(key in each.labels for each in self._unit.pods)
        ]
        pods = [replace(pod, labels={k: v for k, v in pod.labels.items() if k not in keys}) for pod in self._unit.pods]
        advice = f"Drop its label {' and '.join(keys)}, so that it may borrow"
        remedy = self._outcome("change", advice, self._engine, replace(self._unit, pods=pods))
        return remedy and replace(remedy, change={"drop": "non-preemptible label"})

    def _raised(self) -> Remedy | None:
        self._raise_limits()
        return self._tried()

    def _raise_limits(self) -> bool:
        """Raises each limit that is in the way. Returns whether none is left."""
        engine, unit = self.trial.engine, self._unit
        for _ in range(_MOST_RAISES):
            places = () if self.lacks_room else self._places
            if not (over := overage_of(engine, unit, places)):
                return True
            if not over.quota:
                return False
            with unit.without_its_holds(engine.state):
                engine.state.teams.refresh()
                team = engine.state.teams.tree.teams[over.team]
                needs = {each: team.counted(each) + amount for each, amount in over.asked.items() if each in team.limit}
            needs = {each: need for each, need in needs.items() if need > team.limit[each]}
            needs[over.resource] = team.limit[over.resource] + over.lacking
            fixed = {
                each.removeprefix(NON_PREEMPTIBLE): n for each, n in needs.items() if each.startswith(NON_PREEMPTIBLE)
            }
            if limits := {each: need for each, need in needs.items() if not each.startswith(NON_PREEMPTIBLE)}:
                self.trial.raise_to(over.quota, "max", limits)
            if fixed:
                self.trial.raise_to(over.quota, "min", fixed)
        return False

    def _larger_guarantee(self) -> Remedy | None:
        """With a guarantee that covers it, the unit may reclaim."""
        engine, unit, teams = self._engine, self._unit, self._teams
        with unit.without_its_holds(engine.state):
            teams.refresh()
            team, limits = teams.of(unit.pods[0]), engine.pod_placer.limits
            if reclaim_setting(engine.policy) or not self.room or not teams.order.borrowers().keys() - set(team.path):
                return None
            asked = limits.asked_on(self._places).get(team, {})
            by_model = any(each.startswith(MODEL_PREFIX) for each in teams.tree.guaranteed)
            judged = [each for each in asked if each.startswith(MODEL_PREFIX)] if by_model else []
            judged = judged or [each for each in asked if each == team.main_resource]
            judged += (each for each in asked if each in team.minimum and not is_of_gpus(each) and GPUS in asked)
            needs = {each: team.staying[each] + team.promised[each] + asked[each] for each in judged}
        needs = {each: need for each, need in needs.items() if need > team.minimum.get(each, 0)}
        if not needs:
            return None
        self.trial.raise_to(team.quota or self._new_quota(team.name, team.pool), "min", needs)
        more = {each: need - team.minimum.get(each, 0) for each, need in needs.items()}
        for parent in team.path[1:-1]:  # Its children's guarantees would shrink if they outgrew its own.
            assert parent.quota
            sums = {each: n + sum(child.minimum.get(each, 0) for child in parent.children) for each, n in more.items()}
            more = {
                each: n - parent.minimum.get(each, 0) for each, n in sums.items() if n > parent.minimum.get(each, 0)
            }
            own = quota_amounts(parent.quota.guarantee, engine.state.plugins)
            if raised := {each: sums[each] for each in more if own.get(each)}:
                self.trial.raise_to(parent.quota, "min", raised)
        (tried := self.trial.engine.state.teams).refresh()
        if any(tried.of(unit.pods[0]).guarantee.get(each, 0) < need for each, need in needs.items()):
            self.notes.append("A min that covered it would shrink, unless the min of another team were lowered.")
        return self._raised()

    def _new_quota(self, name: str, pool: str) -> Quota:
        label, namespace = self._engine.policy.pool_label, self._unit.pods[0].namespace
        labels = ((label, pool),) if label else ()
        return Quota(uid=_NEW, kind=IN_THE_POLICY, namespace="", name=name, source=b"{}", home=namespace, labels=labels)

    def _tried(self) -> Remedy | None:
        """The remedy that the trial's edits are, if they are enough. They are then undone."""
        edits = self.trial.edits.values()
        remedy = self._outcome("quota", self._advice(), self.trial.engine, self._unit) if edits else None
        changes = [
            {"team": quota.name, "quota": None if quota.uid == _NEW else quota.title, **change}
            for quota, change in edits
        ]
        self.trial.undo()
        return remedy and replace(remedy, quotas=tuple(changes))

    def _advice(self) -> str:
        steps, lenders = [], [quota.name for quota, change in self.trial.edits.values() if "lends" in change]
        for quota, change in self.trial.edits.values():
            for field in (each for each in ("min", "max") if each in change):
                amounts = ", ".join(f"{name} {amount}" for name, amount in change[field].items())
                title = lowered(quota.title) if quota.kind == IN_THE_POLICY else quota.title
                if quota.uid == _NEW:
                    steps.append(f"give the namespace {quota.home} a quota with a min of {amounts}")
                else:
                    steps.append(f"raise the {field} of {title} to {amounts}")
        advice = " and ".join([*steps, *[f"let {some(lenders)} lend"] * bool(lenders)])
        return advice[:1].upper() + advice[1:]

    def _outcome(self, kind: str, advice: str, engine: Engine, unit: SchedulingUnit) -> Remedy | None:
        if not isinstance(result := engine.unit_placer.place(unit), Diagnosis):
            return starting(kind, advice, result)
        reclaimed = None if reclaim_setting(self._engine.policy) else engine.try_reclaiming(unit, self._now)
        return reclaiming(kind, f"{advice}, to", reclaimed.found) if reclaimed and reclaimed.found else None


def about_room(room: VictimSet | None) -> str:
    """For a pod that lacks both quota and room."""
    if not room:
        return "Room is lacking as well as quota, and no pods were found whose end would make room for it."
    in_the_way = counted(len(holders_of(room.victims)), "pod")
    return f"Room is lacking as well as quota: where it comes nearest, it is kept out by {in_the_way}."
