"""Who is in each gang, and how far the gang has got."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from streams.allocation.cache.pod_info import MemberMode, PodInfo
from streams.model import ObjectStore, Pod
from streams.model.device_plugins import DevicePlugins
from streams.model.ecosystem import kubernetes
from streams.model.ecosystem.membership import koordinators_group
from streams.model.gang import GangSettings, GangSpec, GroupRef, PodGroup, Success, read_settings
from streams.model.network import GatherRule
from streams.model.policy import GangPolicy
from streams.model.workloads import Controller


class GangSize(NamedTuple):
    """A gang's minimum, where its settings alone do not give it. gangs/size.py works it out."""

    whole: int | None = None  # how many pods its Jobs run at once
    for_now: int | None = None  # fewer than that, since the other members are created only once these run
    settles_at: int | None = None  # `for_now` is set at this time, unless more members come


class GangProgress(NamedTuple):
    started: bool = False  # it has had its minimum at some time
    succeeded: bool = False  # a member has run to completion, so the gang may shrink without being broken
    half_bound_since: int | None = None  # it has had some members placed, but fewer than its minimum
    overdue: bool = False  # it has been half bound for longer than its waiting time
    review_at: int | None = None  # when it must be looked at, even if nothing changes
    job: str = ""  # the UID of the controller of a member that has succeeded
    partners: tuple[str, ...] = ()  # the gangs that it started with
    failures: int = 0  # of its Jobs' pods, by which their controller backs off
    retried: tuple[str, ...] = ()  # the UIDs of some of those Jobs
    size: GangSize = GangSize()


_NEW = GangProgress()


class Gang:
    def __init__(self, name: str, objects: ObjectStore, progress: Mapping[str, GangProgress]) -> None:
        self.name = name
        self.members: dict[str, Pod] = {}  # by UID
        self.placed: set[str] = set()  # bound or reserved, and not leaving
        self.failing: set[str] = set()  # not bound, after a bind that failed
        self.waiting: dict[MemberMode, set[str]] = defaultdict(set)  # in the queue
        self.controllers: Counter[str] = Counter()  # how many members each has, by UID
        self._objects, self._progress = objects, progress
        self._said: Counter[tuple[GangSpec, GroupRef | None]] = Counter()  # by how many members
        self._merger: tuple[GangSpec, GroupRef | None] | None = None  # cached until a member changes
        self._declared: tuple[int, GangSettings] | None = None  # likewise, and for this version of the objects

    @property
    def declared(self) -> GangSettings:
        """What its pods and its PodGroup say. Where members disagree, the oldest that has the setting wins."""
        if not self._declared or self._declared[0] != self._objects.version:
            self._declared = self._objects.version, self._read_settings()
        return self._declared[1]

    def _read_settings(self) -> GangSettings:
        spec, ref = next(iter(self._said), None) or (GangSpec(), koordinators_group(self.name))
        if len(self._said) > 1:
            spec, ref = self._merger = self._merger or self._merged()
        groups = (each for each in self._objects.find_all(PodGroup, ref.name) if each.kind == ref.kind) if ref else ()
        return read_settings(spec, ref, min(groups, key=lambda each: each.uid, default=None))

    @property
    def settings(self) -> GangSettings:
        """The declared settings, with the minimum that applies now."""
        declared, size = self.declared, self._progress.get(self.name, _NEW).size
        if declared.sized_by_jobs and not declared.error and not self.controller_objects():
            return declared._replace(error="it has the size of its Job, and no such Job has been seen")
        if size.for_now is not None:
            present = {pod.gang.task for pod in self.members.values() if pod.gang}
            tasks = tuple(each for each in declared.task_minimums if each[0] in present)
            return declared._replace(minimum=size.for_now, task_minimums=tasks)
        return declared if size.whole is None else declared._replace(minimum=size.whole)

    def lacks(self, uids: Collection[str]) -> int:
        """How many more than these members it takes to make its minimum, and that of each task."""
        of_tasks = self.tasks_lack(uids).total() if (settings := self.settings).task_minimums else 0
        return max(of_tasks, settings.minimum - len(uids))

    def can_run_with(self, uids: Collection[str]) -> bool:
        """Whether these placed members may stay if the others are evicted."""
        return len(uids) == len(self.placed) if self.settings.goes_whole else not self.lacks(uids)

    def tasks_lack(self, uids: Iterable[str]) -> Counter[str]:
        lacking = Counter(dict(self.settings.task_minimums))
        if lacking:
            lacking.subtract(member.task for uid in uids if (member := self.members[uid].gang))
        return +lacking

    def _merged(self) -> tuple[GangSpec, GroupRef | None]:
        order = sorted(self.members.values(), key=lambda pod: (pod.terminating, pod.created, pod.name, pod.uid))
        said = list(dict.fromkeys((pod.gang.spec, pod.gang.group) for pod in order if pod.gang))
        return GangSpec.merged(spec for spec, _ in reversed(said)), next((ref for _, ref in said if ref), None)

    def controller_objects(self) -> list[Controller]:
        return [item for uid in self.controllers if isinstance(item := self._objects.by_uid.get(uid), Controller)]

    def count_waiting(self) -> int:
        return sum(map(len, self.waiting.values()))

    def add(self, info: PodInfo, placed: bool, waiting: bool) -> None:
        pod = info.pod
        assert pod.gang
        self.members[pod.uid] = pod
        self._said[pod.gang.spec, pod.gang.group] += 1
        self._merger = self._declared = None
        self.controllers[pod.lifecycle.controller_uid] += 1
        if placed:
            self.placed.add(pod.uid)
        if waiting:
            self.waiting[info.mode].add(pod.uid)
        if info.failures.total and not pod.node:
            self.failing.add(pod.uid)

    def remove(self, uid: str) -> None:
        pod = self.members.pop(uid)
        assert pod.gang
        self._said -= Counter([(pod.gang.spec, pod.gang.group)])
        self._merger = self._declared = None
        self.controllers[controller := pod.lifecycle.controller_uid] -= 1
        if not self.controllers[controller]:
            del self.controllers[controller]
        for uids in (self.placed, self.failing, *self.waiting.values()):
            uids.discard(uid)


class Gangs:
    def __init__(self, objects: ObjectStore, policy: GangPolicy, plugins: DevicePlugins) -> None:
        self.policy, self._plugins = policy, plugins
        self.by_name: dict[str, Gang] = {}  # those that have members
        self.progress: dict[str, GangProgress] = {}
        self.timers: dict[str, int] = {}  # the earlier of each gang's `review_at` and `settles_at`
        self.changed: set[str] = set()  # the names of the gangs that the next tick must review
        self.successes: dict[str, Success] = {}  # by the pod's UID
        self._succeeded: dict[str, Counter[str]] = {}  # by gang: how many successes each controller has
        self._objects = objects

    def __getitem__(self, name: str) -> Gang:
        """A gang without members is returned as an empty one."""
        return self.by_name.get(name) or Gang(name, self._objects, self.progress)

    def progress_of(self, name: str) -> GangProgress:
        return self.progress.get(name, _NEW)

    def set_progress(self, name: str, progress: GangProgress) -> None:
        self.progress.pop(name, None)
        self.timers.pop(name, None)
        if progress != _NEW:
            self.progress[name] = progress
        if timers := [each for each in (progress.review_at, progress.size.settles_at) if each is not None]:
            self.timers[name] = min(timers)
        self.changed.add(name)

    def set_success(self, uid: str, success: Success | None) -> None:
        if old := self.successes.pop(uid, None):
            self._succeeded[old.gang] -= Counter([old.controller])
            if not self._succeeded[old.gang]:
                del self._succeeded[old.gang]
        if success:
            self.successes[uid] = success
            self._succeeded.setdefault(success.gang, Counter())[success.controller] += 1
            self.changed.add(success.gang)

    def note_controller(self, item: Controller) -> None:
        """One that has no member yet may still belong to a gang's operator, and show that more members will come."""
        for name, gang in self.by_name.items():
            is_related = item.owner and name.startswith(f"{item.namespace}/") and gang.declared.startup
            if item.uid in gang.controllers or is_related:
                self.changed.add(name)

    def review_overdue(self) -> None:
        """For a change that may allow a half-bound gang to be evicted."""
        if self.policy.evict_half_bound:
            self.changed.update(name for name, progress in self.progress.items() if progress.overdue)

    def note_group(self, item: PodGroup) -> None:
        self.changed.add(item.key)
        if item.kind == kubernetes.WORKLOAD:  # It lists several gangs.
            self.changed.update(name for name in self.by_name if name.startswith(f"{item.key}/"))

    def controller_of_a_run(self, gang: Gang) -> str:
        """The UID of a controller whose members, as the cluster shows, belong to a run that has had a success.

        That is one which has had a success itself, or a Job that is retrying beside another's, as in a JobSet.
        """
        succeeded = self._succeeded.get(gang.name, Counter())
        jobs = (job.uid for job in gang.controller_objects() if job.succeeded or (job.failed and succeeded))
        return max((*(succeeded.keys() & gang.controllers), *jobs), default="")

    def ends_a_run_of_bare_pods(self, gang: Gang) -> bool:
        """Whether its members have no controller, and just make its minimum with those that have succeeded."""
        succeeded = self._succeeded.get(gang.name, Counter())[""]
        return set(gang.controllers) == {""} and 0 < succeeded == gang.settings.minimum - len(gang.members)

    def add(self, name: str, info: PodInfo, placed: bool, waiting: bool) -> None:
        gang = self.by_name[name] = self[name]
        gang.add(info, placed, waiting)
        self.changed.add(name)

    def remove(self, name: str, uid: str) -> None:
        self.by_name[name].remove(uid)
        if not self.by_name[name].members:
            del self.by_name[name]
        self.changed.add(name)

    def group_of(self, name: str) -> list[Gang]:
        """The gangs that start together: this one, those that it lists in `groups`, and so on. Sorted by name."""
        found, unread = {}, [name]
        while unread:
            if (each := unread.pop()) not in found:
                found[each] = self[each]
                unread += found[each].settings.groups
        return [found[each] for each in sorted(found)]

    def gathers_by_default(self, group: list[Gang], members: Iterable[Pod]) -> bool:
        """Whether these members are to be kept close, although their gangs have no gather rule."""
        settings, listed = [gang.settings for gang in group], list(members)
        # With a minimum of one it may be the replicas of a service, which are better apart.
        is_a_job = len(group) > 1 or settings[0].minimum > 1 or bool(settings[0].startup)
        if not self.policy.gather or not is_a_job or any(each.anywhere for each in settings):
            return False
        has_preferences = any(pod.relations and pod.relations.has_preferences for pod in listed)
        return not has_preferences and any(self._plugins.asks_for_accelerators(pod.shape.demand) for pod in listed)

    def workers_of(self, members: Iterable[Pod]) -> list[Pod]:
        """The members that exchange data over the network: those with accelerators, or all if none has any."""
        listed = list(members)
        return [pod for pod in listed if self._plugins.asks_for_accelerators(pod.shape.demand)] or listed


def gather_rules_of(group: Iterable[Gang]) -> tuple[GatherRule, ...] | None:
    """The gangs of a group are gathered as one, under all of their rules. None if none has a rule."""
    given = [rules for gang in group if (rules := gang.settings.gather_rules) is not None]
    return tuple(rule for rules in given for rule in rules) if given else None


def subject_to(rules: tuple[GatherRule, ...] | None, members: Iterable[Pod]) -> list[Pod]:
    """The members that these rules gather. A launcher need not be in the NVLink clique of its workers."""
    is_implied = rules and all(each.is_implied for each in rules)
    return [pod for pod in members if not is_implied or (pod.gang and pod.gang.spec.rules)]


def placed_members(group: Iterable[Gang]) -> list[Pod]:
    return [gang.members[uid] for gang in group for uid in gang.placed]
