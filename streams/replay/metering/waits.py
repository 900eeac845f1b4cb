"""How long the GPU pods of each team wait, and which of them were within its guarantee when they arrived."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from streams.allocation import PodInfo, State, queue_order
from streams.model import Pod
from streams.model.quota_resources import GPUS
from streams.replay.instant import Instant
from streams.replay.metering.account import TeamAccount
from streams.replay.metering.accounts import TeamAccounts


@dataclass(slots=True, eq=False)
class TeamWait:
    """That of one pod, and of the pods that a replay makes in its place."""

    account: TeamAccount
    name: str
    gang: str
    gpus: int
    since: int | None  # when its current wait began
    length: int = 0
    started_after: int | None = None  # its wait until it first started
    is_guaranteed: bool = False
    is_in_period: bool = False


class TeamWaits:
    def __init__(self, accounts: TeamAccounts, start: int) -> None:
        self.living: dict[str, TeamWait] = {}  # by UID
        self._accounts, self._start = accounts, start
        self._in_period: list[TeamWait] = []
        self._just_ended: dict[str, TeamWait] = {}  # by the pod's name
        self._owed = Counter[TeamAccount]()  # the GPUs of the guaranteed pods that have not started yet
        self._promises: dict[TeamWait, tuple[TeamAccount, int]] = {}  # each one's part of that
        self._gangs: dict[str, set[TeamWait]] = {}  # the members that have not started yet

    def end(self, uid: str, now: int, has_started: bool) -> None:
        if wait := self.living.pop(uid, None):
            self._stop(wait, now, has_started)
            self._just_ended[wait.name] = wait

    def admit(self, state: State, infos: Iterable[PodInfo], instant: Instant, tried: set[str]) -> list[TeamWait]:
        """Returns the waits that begin now, in queue order. `tried` has the pods that were pending in this instant."""
        found, replacements = [], set(instant.replacements)
        for info in infos:
            pod = info.pod
            if pod.uid in self.living or not (_is_waiting(info) or (pod.uid in tried and _is_placed(info))):
                continue
            if pod.uid in replacements and (wait := self._just_ended.get(pod.full_name)):
                self.living[pod.uid] = wait
            elif (gpus := _gpus_asked(state, pod)) or pod.claim_refs:
                since = min(instant.time, info.waiting_since or instant.time)  # A journal may begin in mid-wait.
                account, gang = self._accounts.path_of(state, pod)[0], pod.gang.name if pod.gang else ""
                self.living[pod.uid] = wait = TeamWait(account, pod.full_name, gang, gpus, since)
                found.append((queue_order(pod), wait))
        self._just_ended.clear()
        return [wait for _, wait in sorted(found, key=lambda pair: pair[0])]

    def judge(self, arrivals: list[TeamWait]) -> None:
        """Each pod counts on top of those that are owed a start already. A gang's waiting members count together."""
        units: dict[object, set[TeamWait]] = {}
        for wait in arrivals:
            unit = self._gangs.setdefault(wait.gang, set()) if wait.gang else set()
            unit.add(wait)
            units[wait.gang or wait] = unit
        for unit in units.values():
            asked = Counter[TeamAccount]()
            for wait in unit:
                self._release(wait)
                asked[wait.account] += wait.gpus
            fits = all(0 < gpus <= self._room_in(account) for account, gpus in asked.items())
            for wait in unit:
                wait.is_guaranteed = fits
                if fits:
                    self._promises[wait] = wait.account, wait.gpus
                    self._owed[wait.account] += wait.gpus

    def update(self, state: State, info: PodInfo, now: int) -> None:
        if not (wait := self.living.get(info.pod.uid)):
            return
        if _is_waiting(info) or wait.since is not None:
            node = info.pod.node or (info.grant.node if info.grant else "")
            wait.account = self._accounts.path_of(state, info.pod, node)[0]
        if not _is_waiting(info):
            self._stop(wait, now, _is_placed(info))
        elif wait.since is None:
            wait.since = now

    def finish(self, end: int) -> tuple[dict[TeamAccount, list[TeamWait]], Counter[TeamAccount]]:
        """The waits that reach into the period, and how many pods of each team still wait."""
        waiting = [wait for wait in self.living.values() if wait.since is not None]
        for wait in waiting:
            self._stop(wait, end, has_started=False)
        found = defaultdict(list)
        for wait in self._in_period:
            found[wait.account].append(wait)
        return found, Counter(wait.account for wait in waiting)

    def _room_in(self, account: TeamAccount) -> int:
        return account.guaranteed_gpus - account.in_use.total() - self._owed[account]

    def _stop(self, wait: TeamWait, now: int, has_started: bool) -> None:
        if wait.since is None:
            return
        wait.length, wait.since = wait.length + now - wait.since, None
        if has_started and wait.started_after is None:
            wait.started_after = wait.length
        if now >= self._start and not wait.is_in_period:
            wait.is_in_period = True
            self._in_period.append(wait)
        self._release(wait)
        if members := self._gangs.get(wait.gang):
            members.discard(wait)
            if not members:
                del self._gangs[wait.gang]

    def _release(self, wait: TeamWait) -> None:
        if promise := self._promises.pop(wait, None):
            self._owed[promise[0]] -= promise[1]


def _is_placed(info: PodInfo) -> bool:
    return bool(info.pod.node or info.grant)


def _is_waiting(info: PodInfo) -> bool:
    return not (_is_placed(info) or info.pod.gated or info.pod.terminating)


def _gpus_asked(state: State, pod: Pod) -> int:
    return max(asked.get(GPUS, 0) for asked, _ in state.teams.asks(pod, state.teams.of(pod)))
