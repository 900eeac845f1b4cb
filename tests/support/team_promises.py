"""The promises about teams, checked on watch events and decisions as plain JSON, without topostream's own code.

No decision tells of a hold, so those are read from the state's rows, and each must have a reason.
"""

from collections import Counter, defaultdict
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from tests.support.objects import GPU
from tests.support.team_oracle import OF_MODEL, POOL_ROOT, Quotas
from tests.support.team_room import Job, Server, devices_in, full_name, pool_of

RECLAIM_SECONDS = 11
LONGEST_GRACE = 30
_ROW_UNITS = {False: 10_000, True: 1000}  # in one per cent of a GPU, and in one CPU


class Held(NamedTuple):
    job: Job
    node: str
    devices: Counter
    purpose: str


class Pool:
    """One pool at one moment."""

    def __init__(self, name, objects, jobs, models):
        self.jobs, self._models = [each for each in jobs if each.pool == name], models
        slices = {each["spec"]["nodeName"]: each for each in objects["ResourceSlice"].values()}
        nodes = {key: each for key, each in objects["Node"].items() if pool_of(each) == name}
        self.servers = [Server(each, objects["Device"].get(key), slices.get(key)) for key, each in nodes.items()]
        capacity = Counter()
        for each in self.servers:
            capacity.update({GPU: 100 * each.gpus, OF_MODEL + each.model: 100 * each.gpus})
        self.quotas = Quotas([each for each in objects["ElasticQuota"].values() if pool_of(each) == name], capacity)
        self.holds, self.quota_holds = [], {}

    @property
    def running(self):
        return [each for each in self.jobs if each.node]

    @property
    def staying(self):
        return [each for each in self.jobs if each.node and each.leaves_at is None]

    def uses(self, jobs):
        return [each.use(self._models.get(each.node)) for each in jobs]

    def promised(self, but=()):
        """What is held for pods that others have been evicted for."""
        holds = (each for each in self.holds if each.purpose != "starving" and each.job not in but)
        return [each.job.use(self._models.get(each.node)) for each in holds]

    def members(self, job):
        return [each for each in self.jobs if each.gang == job.gang] if job.gang else [job]

    def waiting_units(self):
        """Each waiting pod, or as many of a gang's as must start together."""
        seen = set()
        for job in self.jobs:
            if job.node or job.gang in seen:
                continue
            seen.update([job.gang] if job.gang else ())
            members = self.members(job)
            waiting = [each for each in members if not each.node]
            needed = max(1, job.minimum - len(members) + len(waiting))
            if len(waiting) >= needed and all(each.leaves_at is None for each in members):
                yield waiting[:needed]

    def seats(self, unit, present, holds):
        """The models of the nodes that the unit could have, for some ways to place it."""
        job, taken, claims = unit[0], defaultdict(Counter), {}
        for each in (*present, *holds):
            claim = each.shared_claim if isinstance(each, Job) else each.job.shared_claim
            if claim and claim == job.shared_claim and isinstance(each, Held):
                return
            taken[each.node].update(each.devices)
            claims[claim] = each.node
        if job.shared_claim and job.shared_claim in claims:
            its_own = next(each for each in present if each.shared_claim == job.shared_claim)
            if any(each.node == its_own.node and each.devices & its_own.devices for each in holds):
                return
            yield from ([each.model] * len(unit) for each in self.servers if each.name == its_own.node and each.is_open)
            return
        seats = [each.model for each in self.servers for _ in range(each.seats(job, taken[each.name]))]
        if job.shared_claim:
            yield from ([model] * len(unit) for model in sorted(set(seats)))
        else:  # A gang that must mix models to stay within their limits is not asked for.
            yield from ([model] * len(unit) for model in sorted(set(seats)) if seats.count(model) >= len(unit))
            if len(seats) >= len(unit) and not self.counts_models(job.team):
                yield seats[: len(unit)]

    def counts_models(self, team):
        named = (
            *self.quotas.guaranteed,
            *(key for each in self.quotas.path(team) for key in self.quotas.limits.get(each, ())),
        )
        return any(key.startswith(OF_MODEL) for key in named)

    def obstacles(self, unit, present=None):
        """What keeps the unit from starting beside the pods that are present. It is empty if nothing does."""
        present, own = self.running if present is None else present, self.members(unit[0])
        holds = [each for each in self.holds if each.job not in own]
        kept = [hold for job, hold in self.quota_holds.items() if job not in own]
        kept += (
            (team, resource, amount)
            for each in holds
            if each.purpose == "starving"
            for (team, resource), amount in self.quotas.used([each.job.use(self._models.get(each.node))]).items()
            if team != POOL_ROOT
        )
        promised, found = self.promised(but=own), {"no room"}
        views = [[*self.uses(present), *promised]]
        if promised:  # The nominees must be within the limits too, once their victims have gone.
            views.append([*self.uses(each for each in present if each.leaves_at is None), *promised])
        for models in self.seats(unit, present, holds):
            new = [job.use(model) for job, model in zip(unit, models, strict=True)]
            if not (found := {kind for each in views for kind, *_ in self.quotas.breaches(each, new, 1, kept)}):
                break
        return found

    def used_with(self, unit, present):
        return self.quotas.used([*self.uses(present), *self.promised(but=unit), *(each.use() for each in unit)])


class TeamChecker:
    """Give it each instant of a replay. It raises AssertionError, and `counts` says how often each case came up."""

    def __init__(self, policy):
        teams, hold_after = policy["teams"], policy["hold_after"]
        self._hold_after = hold_after.total_seconds() if hold_after else float("inf")
        self._min_runtime, self._has_past_use = teams["min_runtime"].total_seconds(), bool(teams["half_life"])
        self._is_by_fair_share = teams["reclaim"] == "fairShare"
        self._objects, self._jobs, self._models, self._deleted = defaultdict(dict), {}, {}, set()
        self._due, self._entitled_since, self._holds, self._now = {}, {}, {}, 0
        self.counts = Counter()

    def pool(self, name):
        pool = Pool(name, self._objects, self._jobs.values(), self._models)
        for key, row in self._holds.items():
            if pool_of(item := row["pod"] | {"kind": "Pod"}) != name:
                continue
            job = self._jobs.get(full_name(item)) or Job(item, 0)
            if key.startswith("quota/"):
                resource = row["resource"] if row["resource"].startswith((OF_MODEL, "cpu")) else GPU
                pool.quota_holds[job] = (
                    row["team"].partition("/")[2],
                    resource,
                    row["amount"] // _ROW_UNITS[resource == "cpu"],
                )
            elif (grant := row.get("grant")) and not (job.node and "purpose" in row):
                pool.holds.append(Held(job, grant["node"], devices_in(grant, job), row.get("purpose", "move")))
        return pool

    def pools(self):
        return [self.pool(name) for name in {each.pool: None for each in self._jobs.values()}]

    def take(self, now, events, decisions, holds):
        for name, since in self._entitled_since.items():
            assert now - since <= RECLAIM_SECONDS, (
                f"{name} is within its guarantee, and has not reclaimed since {since}"
            )
        for name, (due, why) in self._due.items():
            assert now <= due, f"{name} has not started after its {why}"
        if not (events or decisions or self._min_runtime) and holds == self._holds:
            return
        self._now, self._is_held = now, bool(self._holds or holds)
        for event in events:
            self._apply(event["type"], event.get("object"))
        for (kind, _), group in groupby(decisions, key=_step_of):
            getattr(self, f"_{kind}")(list(group))
        self._holds = holds
        entitled = []
        for pool in self.pools():
            self._check_holds(pool)
            entitled += self._check_waits(pool)
        self._entitled_since = {name: self._entitled_since.get(name, now) for name in entitled}

    def _apply(self, event_type, item):
        if not item:
            return
        if item["kind"] == "Pod" and event_type == "ADDED":
            self._jobs[full_name(item)] = Job(item, self._now)
        elif item["kind"] == "Pod":
            self._deleted.add(name := full_name(item))
            self._due.pop(name, None)
            if name in self._jobs and not self._jobs[name].node:
                del self._jobs[name]
        elif item["kind"] in ("Node", "Device", "ResourceSlice", "ElasticQuota"):
            self._due.clear()  # The room or the quota that was held may be no more.
            self._objects[item["kind"]][name := item["metadata"]["name"]] = item
            if item["kind"] == "Node":
                self._models[name] = Server(item, None, None).model
            if event_type == "DELETED":
                del self._objects[item["kind"]][name]
            if (event_type, item["kind"]) == ("DELETED", "Node"):
                del self._models[name]  # Its pods still count, but as no model.

    def _unschedulable(self, decisions):
        for each in decisions:
            self._is_held |= "nominatedNode" in each

    def _unreserve(self, decisions):
        for decision in decisions:
            job = self._jobs.pop(decision["pod"])
            if job.name not in self._deleted and "ownerReferences" in job.item["metadata"]:
                self._jobs[job.name] = Job(job.item, self._now)

    def _reserve(self, decisions):
        jobs = [self._jobs[each["pod"]] for each in decisions]
        pool = self.pool(jobs[0].pool)
        if pool.quotas.objects and not self._is_held and pool.running == pool.staying:
            self._check_order(pool, jobs)
        for job, decision in zip(jobs, decisions, strict=True):
            new = [job.use(self._models[decision["node"]])]
            for kind, team, resource in pool.quotas.breaches(pool.uses(pool.running), new):
                # Room that is being cleared for a team that does not lend is a part of what it keeps.
                soon = [*pool.uses(pool.staying), *pool.promised(but=[*jobs, *pool.running])]
                is_cleared = kind == "unlent guarantee" and not any(pool.quotas.breaches(soon, new))
                assert is_cleared, f"{job.name} passes the {kind} of {team or 'the pool'} in {resource}"
            sharers = [each for each in pool.running if job.shared_claim and each.shared_claim == job.shared_claim]
            job.devices = sharers[0].devices if sharers else devices_in(decision, job)
            job.node, job.started = decision["node"], self._now
            self.counts["starts"] += 1
            self._entitled_since.pop(job.name, None)
            if due := self._due.pop(job.name, None):
                self.counts[f"starts after a {due[1]}"] += 1

    def _evict(self, decisions):
        first, victims = decisions[0], [self._jobs[each["pod"]] for each in decisions]
        reason, gainer = first["reason"], self._jobs[first["for"]]
        pool, unit = self.pool(gainer.pool), [self._jobs[each["pod"]] for each in first.get("heldFor", ())]
        self.counts[f"plans to {reason}"] += 1
        self._is_held = True
        if reason in ("reclaim", "preempt"):
            assert unit, f"{victims[0].name} is evicted in vain, since {gainer.name} starts without that"
            assert all(each.is_preemptible for each in victims), f"a non-preemptible pod is evicted for {gainer.name}"
            pool.holds += (
                Held(job, held["node"], Counter(), "preempt")
                for job, held in zip(unit, first["heldFor"], strict=True)
                if all(each.job is not job or each.purpose == "starving" for each in pool.holds)
            )
            (self._check_reclaim if reason == "reclaim" else self._check_preemption)(pool, unit, victims)
        if reason == "reclaim":
            self._due |= {each.name: (self._now + LONGEST_GRACE, "reclaim") for each in unit}
        for each, decision in zip(victims, decisions, strict=True):
            each.leaves_at = self._now + each.item["spec"]["terminationGracePeriodSeconds"]
            if "to" in decision:
                self._due[each.name] = self._now + LONGEST_GRACE, "move"
        for order, (job, held) in enumerate(zip(unit, first.get("heldFor", ()), strict=True)):
            self._holds = {
                key: row for key, row in self._holds.items() if "pod" not in row or full_name(row["pod"]) != job.name
            }
            self._holds[f"{first['id']}/{order}"] = {"pod": job.item, "grant": held, "purpose": "preempt"}

    def _check_reclaim(self, pool, unit, victims):
        quotas, team, name = pool.quotas, unit[0].team, unit[0].name
        resources = [GPU, *(each for each in quotas.guaranteed if each.startswith(OF_MODEL))]
        staying = [each for each in pool.staying if each not in victims]
        after = quotas.used([*pool.uses(staying), *(each.use() for each in unit)])
        for victim in victims:
            assert victim.team != team, f"{name} reclaims from its own team"
            assert self._now - victim.started >= self._min_runtime, f"{victim.name} is reclaimed too young"
            is_within = any(quotas.is_within(each, after, 1) for each in quotas.apart(team, victim.team))
            is_judged = not self._is_by_fair_share and resources == [GPU]
            assert is_within or not is_judged, f"{name} reclaims beyond its guarantee, from {victim.name}"

        def could_be_last(group):
            used = quotas.used([*pool.uses([*staying, *group]), *pool.promised(but=unit)])
            return any(quotas.may_lose(group[0].team, team, used, -1, each) for each in resources)

        # The order in which they were taken is not told, so any will do. This finds one from its end.
        groups = _victim_groups(victims, staying)
        while groups:
            last = next(filter(could_be_last, groups), None)
            assert last, f"{name} reclaims {groups[0][0].name}, whose team is not above its guarantee"
            groups.remove(last)
            staying += last
        cases = {
            "by a gang": len(unit) > 1,
            "of a gang": any(each.gang for each in victims),
            "of a higher priority": any(each.priority > unit[0].priority for each in victims),
            "of a share": any(each.gpus % 100 for each in victims),
            "of a claim": any(each.claimed for each in victims),
            "of a shared claim": any(each.shared_claim for each in victims),
            "across parents": any(len(quotas.apart(each.team, team)) > 1 for each in victims),
            "by a shrunk guarantee": (team, GPU) in quotas.shrunk,
            "above the team's own guarantee": not quotas.is_within(team, after, 1),
            "after the minimum runtime": self._min_runtime > 0,
        }
        self.counts.update(f"reclaims {case}" for case, applies in cases.items() if applies)

    def _check_preemption(self, pool, unit, victims):
        quotas, gainer = pool.quotas, unit[0]
        left = [*pool.uses(each for each in pool.staying if each not in victims), *pool.promised(but=unit)]
        before, after = quotas.used([*left, *pool.uses(victims)]), quotas.used(left)
        for victim in victims:
            assert victim.priority < gainer.priority, f"{gainer.name} preempts {victim.name}, which is not lower"
            for team in quotas.apart(victim.team, gainer.team):
                is_kept = after[team, GPU] >= min(before[team, GPU], quotas.guarantee(team, GPU, -1))
                assert is_kept, f"the priority of {gainer.name} takes {team} below its guarantee"
                self.counts["preemptions of a team with a guarantee"] += quotas.guarantee(team, GPU) > 0

    def _check_holds(self, pool):
        starving = [each.job for each in pool.holds if each.purpose == "starving"]
        for kind, jobs in (("room", starving), ("quota", pool.quota_holds)):
            for job in jobs:
                waited = self._now - min(each.created for each in pool.members(job))
                assert not job.node, f"{kind} is held for {job.name}, which runs"
                assert job.gang or waited >= self._hold_after, f"{kind} is held too soon for {job.name}"
                self.counts[f"waits with {kind} held"] += 1

    def _check_waits(self, pool):
        """Gives the pods that should reclaim."""
        nominees = {each.job for each in pool.holds if each.purpose != "starving"}
        for unit in pool.waiting_units():
            found = pool.obstacles(unit)
            is_planned = any(each.job in unit and each.purpose == "move" for each in pool.holds)
            assert found or is_planned, f"{unit[0].name} waits, though it fits and is within its limits"
            self.counts.update(f"waits for {each}" for each in found)
            if nominees.isdisjoint(pool.members(unit[0])) and self._could_reclaim(pool, unit):
                self.counts["waits that reclaim must end"] += 1
                yield unit[0].name

    def _could_reclaim(self, pool, unit):
        """By taking single pods, node by node, for as long as their teams are above their guarantees."""
        quotas, team = pool.quotas, unit[0].team
        if not unit[0].gpus or quotas.guaranteed != [GPU] or self._is_by_fair_share:
            return False
        used = pool.used_with(unit, pool.running)
        if not all(quotas.is_within(each, used, -1) for each in quotas.path(team)):
            return False
        simple = [
            each
            for each in pool.staying
            if each.gpus and each.is_preemptible and not each.gang
            if self._now - each.started >= self._min_runtime and team not in quotas.path(each.team)
            if each.team not in quotas.path(team)
        ]
        for server in pool.servers:
            gone = []
            for victim in (each for each in simple if each.node == server.name):
                used = quotas.used(pool.uses(each for each in pool.staying if each not in gone))
                if quotas.may_lose(victim.team, team, used, 1):
                    gone.append(victim)
            if gone and not pool.obstacles(unit, [each for each in pool.running if each not in gone]):
                return True
        return False

    def _check_order(self, pool, started):
        if len(pool.members(started[0])) > 1 or len(pool.quotas.guaranteed) > 1 or not started[0].gpus:
            return
        for unit in pool.waiting_units():
            is_plain = unit != started and unit[0].gpus and not any(each.node for each in pool.members(unit[0]))
            if not is_plain or unit[0].shared_claim or started[0].shared_claim or pool.obstacles(unit):
                continue
            if rule := self._why_ahead(pool, started, unit):
                self.counts[f"turns by {rule}"] += 1
            rule = self._why_ahead(pool, unit, started)
            assert not rule, f"{started[0].name} starts before {unit[0].name}, which is ahead by {rule}"

    def _why_ahead(self, pool, unit, other):
        """The rule that plainly puts the unit before the other, if there is one."""
        quotas, (one, two) = pool.quotas, (unit[0], other[0])
        surely, possibly = (
            [
                [
                    quotas.is_within(team, pool.used_with(each, pool.running), doubt)
                    for team in quotas.path(each[0].team)
                ]
                for each in (unit, other)
            ]
            for doubt in (-1, 1)
        )
        is_outranked = any(not job.node and job.team == one.team and job.priority > one.priority for job in pool.jobs)
        if all(surely[0]) and not any(possibly[1]) and not is_outranked:
            return "guarantee"
        if any(possibly[0]) or any(possibly[1]):
            return None
        if one.team == two.team:
            return "priority and age" if (-one.priority, one.created) < (-two.priority, two.created) else None
        sides = quotas.apart(one.team, two.team), quotas.apart(two.team, one.team)
        if not all(sides) or any((each[-1], GPU) in quotas.shrunk for each in sides):
            return None
        used, teams = quotas.used(pool.uses(pool.running)), [each[-1] for each in sides]
        amounts, guarantees = [used[each, GPU] for each in teams], [quotas.guarantee(each, GPU) for each in teams]
        parts = [Fraction(has, least) if has < least else 1 for has, least in zip(amounts, guarantees, strict=True)]
        if min(parts) < 1:
            return "the part of the guarantee" if parts[0] < parts[1] else None
        weights = [quotas.weight(each) for each in teams]
        if self._has_past_use or not all(weights):
            return None
        loads = [Fraction(amounts[side] - guarantees[side], weights[side]) for side in (0, 1)]
        return "what is borrowed" if loads[0] < loads[1] else None


def _step_of(decision):
    """Those that are decided together are equal in this."""
    together = decision.get("plan") or decision.get("gang") or decision["id"]
    return decision["type"], together


def _victim_groups(victims, staying):
    """A gang that goes whole is one victim, and so are the pods that share a claim."""
    groups, left = defaultdict(list), {each.gang for each in staying}
    for each in victims:
        groups[each.shared_claim or (each.gang if each.gang and each.gang not in left else each.name)].append(each)
    return list(groups.values())
