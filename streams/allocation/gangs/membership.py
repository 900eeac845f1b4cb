"""Who is in each gang, and how far the gang has got."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from streams.allocation.cache.pod_info import MemberMode, PodInfo
from streams.model import ObjectStore, Pod
from streams.model.gang import GangAnnotations, GangSettings, PodGroup, Success
from streams.model.koordinator.gang import read_settings
from streams.model.network import GatherRule
from streams.model.workloads import Controller


class GangProgress(NamedTuple):
    started: bool = False  # it has had its minimum at some time
    succeeded: bool = False  # a member has run to completion, so the gang may shrink without being broken
    half_bound_since: int | None = None  # it has had some members placed, but fewer than its minimum
    overdue: bool = False  # it has been half bound for longer than its waiting time
    review_at: int | None = None  # when it must be looked at, even if nothing changes
    job: str = ""  # the UID of the controller of a member that has succeeded
    partners: tuple[str, ...] = ()  # the gangs that it started with
    failures: int = 0  # of its Jobs' pods, by which their controller backs off


class Gang:
    def __init__(self, name: str, objects: ObjectStore) -> None:
        self.name = name
        self.members: dict[str, Pod] = {}  # by UID
        self.placed: set[str] = set()  # bound or reserved, and not leaving
        self.failing: set[str] = set()  # not bound, after a bind that failed
        self.waiting: dict[MemberMode, set[str]] = defaultdict(set)  # in the queue
        self.controllers: Counter[str] = Counter()  # how many members each has, by UID
        self._objects = objects
        self._annotations: Counter[GangAnnotations] = Counter()

    @property
    def settings(self) -> GangSettings:
        """Where members disagree about a setting, the oldest member that has it wins."""
        annotations = next(iter(self._annotations), ())
        if len(self._annotations) > 1:
            order = sorted(self.members.values(), key=lambda pod: (pod.terminating, pod.created, pod.name, pod.uid))
            merged = {key: value for pod in reversed(order) if pod.gang for key, value in pod.gang.annotations}
            annotations = tuple(sorted(merged.items()))
        return read_settings(self.name, annotations, self._objects.find(PodGroup, self.name))

    def controller_objects(self) -> list[Controller]:
        return [item for uid in self.controllers if isinstance(item := self._objects.by_uid.get(uid), Controller)]

    def count_waiting(self) -> int:
        return sum(map(len, self.waiting.values()))

    def add(self, info: PodInfo, placed: bool, waiting: bool) -> None:
        pod = info.pod
        assert pod.gang
        self.members[pod.uid] = pod
        self._annotations[pod.gang.annotations] += 1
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
        self._annotations -= Counter([pod.gang.annotations])
        self.controllers[controller := pod.lifecycle.controller_uid] -= 1
        if not self.controllers[controller]:
            del self.controllers[controller]
        for uids in (self.placed, self.failing, *self.waiting.values()):
            uids.discard(uid)


class Gangs:
    def __init__(self, objects: ObjectStore) -> None:
        self.by_name: dict[str, Gang] = {}  # those that have members
        self.progress: dict[str, GangProgress] = {}
        self.timers: dict[str, int] = {}  # each gang's `review_at`, if it has one
        self.changed: set[str] = set()  # the names of the gangs that the next tick must review
        self.successes: dict[str, Success] = {}  # by the pod's UID
        self._success_counts: Counter[Success] = Counter()
        self._objects = objects

    def __getitem__(self, name: str) -> Gang:
        """A gang without members is returned as an empty one."""
        return self.by_name.get(name) or Gang(name, self._objects)

    def progress_of(self, name: str) -> GangProgress:
        return self.progress.get(name, GangProgress())

    def set_progress(self, name: str, progress: GangProgress) -> None:
        self.progress.pop(name, None)
        self.timers.pop(name, None)
        if progress != GangProgress():
            self.progress[name] = progress
        if progress.review_at is not None:
            self.timers[name] = progress.review_at
        self.changed.add(name)

    def set_success(self, uid: str, success: Success | None) -> None:
        if old := self.successes.pop(uid, None):
            self._success_counts[old] -= 1
            if not self._success_counts[old]:
                del self._success_counts[old]
        if success:
            self.successes[uid] = success
            self._success_counts[success] += 1
            self.note_controller(success.controller)

    def note_controller(self, uid: str) -> None:
        self.changed.update(name for name, gang in self.by_name.items() if uid in gang.controllers)

    def controller_with_successes(self, gang: Gang) -> str:
        """The UID of a controller of its members that has had a member succeed, as the cluster shows; or else ""."""
        name, counts = gang.name.partition("/")[2], self._success_counts
        by_pods = (uid for uid in gang.controllers if Success(name, uid) in counts) if counts else ()
        return max((*by_pods, *(job.uid for job in gang.controller_objects() if job.succeeded)), default="")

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


def gather_rules_of(group: Iterable[Gang]) -> tuple[GatherRule, ...] | None:
    """The gangs of a group are gathered as one, under all of their rules. None if they may be anywhere."""
    given = [rules for gang in group if (rules := gang.settings.gather_rules) is not None]
    return tuple(rule for rules in given for rule in rules) if given else None


def placed_members(group: Iterable[Gang]) -> list[Pod]:
    return [gang.members[uid] for gang in group for uid in gang.placed]


def workers_of(members: Iterable[Pod]) -> list[Pod]:
    """The members that exchange data over the network: those with GPUs, or all of them if none has any."""
    listed = list(members)
    return [pod for pod in listed if pod.shape.demand.gpu] or listed
