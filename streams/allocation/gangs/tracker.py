"""Follows each gang as its members come and go. It sets how the waiting members start, and holds room for repairs.

Events only record what happened. `review` draws the conclusions at the next tick, so the order of the events within an
instant does not matter.
"""

from functools import partial

import orjson

from streams.allocation.cache.mutable_state import MutableState
from streams.allocation.cache.pod_info import MemberMode, PodInfo
from streams.allocation.cache.resident import resident_of
from streams.allocation.cycle.unit import PendingGang, SchedulingUnit
from streams.allocation.gangs.membership import Gang, GangProgress, Gangs, placed_members
from streams.allocation.gangs.network import step_of
from streams.allocation.gangs.size import size_of
from streams.allocation.holds.hold import Hold, Purpose
from streams.model import Assignment, Grant, Pod
from streams.model.fields import dig
from streams.model.gang import ONCE_SATISFIED, ONLY_WAITING
from streams.model.instants import SECOND
from streams.model.koordinator import names
from streams.model.workloads import LONGEST_JOB_BACKOFF, job_backoff

_REPLACEMENT_TIME = 30 * SECOND  # how long a controller is given to replace a member that has ended
_AFTER_BACKOFF = 20 * SECOND  # how long a Job is given for that, once its back-off is over
_MOST_JOBS = 64
_LONGEST_PAUSE = LONGEST_JOB_BACKOFF + _AFTER_BACKOFF


class GangTracker:
    def __init__(self, state: MutableState) -> None:
        self._state = state

    def member_ended(self, info: PodInfo, succeeded: bool) -> None:
        """Unless the member succeeded or was evicted by us, its room is held for its replacement."""
        state, pod, grant = self._state, info.pod, info.grant
        assert pod.gang
        known = state.gangs.progress_of(pod.gang.name)
        if succeeded:
            job = max(known.job, pod.lifecycle.controller_uid)
            state.set_progress(pod.gang.name, known._replace(succeeded=True, job=job))
            return
        if _backs_off(pod):
            retried = tuple(sorted({*known.retried, pod.lifecycle.controller_uid})[:_MOST_JOBS])
            state.set_progress(pod.gang.name, known._replace(failures=known.failures + 1, retried=retried))
        if pod.node and (grant or state.is_ours(pod)) and not pod.error:
            annotation = dig(orjson.loads(pod.source), "metadata", "annotations", names.ALLOCATED)
            claims = {each.name: each.allocation for each in pod.claims if each.allocation and not each.is_shared}
            devices = orjson.loads(annotation) if pod.allocations else None
            grant = Grant(pod.node, devices, claims=claims or None, allocations=pod.allocations)
        if grant and pod.uid not in state.victims and not state.is_on_lent_room(info):
            state.set_hold(Hold(pod, grant, Purpose.REPAIR))

    def members_reserved(self, unit: SchedulingUnit, assignments: list[Assignment]) -> None:
        """Each new member uses up the repair hold that it resembles most."""
        state = self._state
        for pod, grant in assignments:
            if pod.gang and (repairs := state.holds.repairs_of({pod.gang.name})):
                hold = max(repairs, key=partial(_resemblance, pod, grant))
                if any(_resemblance(pod, grant, hold)[:2]):
                    state.release_hold(hold)
        for hold in unit.holds(state):
            if not hold.belongs_to_gang:
                state.release_hold(hold)
        for gang in map(state.gangs.__getitem__, unit.needs) if isinstance(unit, PendingGang) else ():
            if gang.settings.match_policy == ONLY_WAITING:  # The rest of this batch may now follow one by one.
                self._set_mode(gang.waiting[MemberMode.TOGETHER], MemberMode.ALONE)

    def review(self, name: str, now: int) -> None:
        state, gang, before = self._state, self._state.gangs[name], self._state.gangs.progress_of(name)
        if (size := size_of(gang, state.objects, now)) != before.size:
            state.set_progress(name, before._replace(size=size))  # The gang's settings depend on it.
        if (progress := self._progress(gang, before, now)._replace(size=size)) != before:
            state.set_progress(name, progress)
            state.gangs.changed.update(before.partners)
            state.queue.note_gangs_or_victims()
            state.queue.note_gang_change(gang)
        self._review_repairs(gang, progress, now)
        mode = _mode_for(gang, progress, state.gangs)
        in_batches = gang.settings.match_policy == ONLY_WAITING and not _is_finishing(gang, progress)
        for present in [each for each in gang.waiting if each is not mode]:
            uids = gang.waiting[present]
            # Under `only-waiting`, newcomers wait until they make up a batch of their own.
            if present is MemberMode.TOGETHER and in_batches:
                uids = uids & gang.failing
            self._set_mode(uids, mode)

    def _set_mode(self, uids: set[str], mode: MemberMode) -> None:
        for info in [self._state.pods[uid] for uid in uids]:
            self._state.set_pod(info._replace(mode=mode, tried=False))

    def _progress(self, gang: Gang, known: GangProgress, now: int) -> GangProgress:
        settings = gang.settings
        runs = bool(gang.placed) or any(self._state.gangs[each].placed for each in known.partners)
        if not gang.members and (known.succeeded or not runs):
            # In case the cluster keeps no trace of the success, it is remembered for as long as a Job may back off.
            is_timed = known.half_bound_since is None
            due = known.review_at if is_timed and known.review_at is not None else now + _LONGEST_PAUSE
            remembered = GangProgress(known.started, True, review_at=due, job=known.job, retried=known.retried)
            return remembered if known.job and due > now else GangProgress()
        if job := self._state.gangs.controller_of_a_run(gang):
            known = known._replace(started=True, succeeded=True, job=job)
        if not gang.placed and self._state.gangs.ends_a_run_of_bare_pods(gang):
            known = known._replace(started=True, succeeded=True)
        elif not gang.placed and not (_is_same_job(gang, known) if known.succeeded else runs):
            known, runs = GangProgress(half_bound_since=known.half_bound_since), False
        has_more_to_come = self._state.gangs.progress_of(gang.name).size.for_now is not None
        started = known.started or not (has_more_to_come or gang.lacks(gang.placed))
        partners = tuple(sorted(set(settings.groups) - {gang.name})) if started and gang.members else known.partners
        progress = known._replace(started=started, partners=partners)
        progress = progress._replace(half_bound_since=None, overdue=False, review_at=None)
        is_whole = not gang.lacks(gang.placed - gang.failing if gang.failing else gang.placed)
        if is_whole or known.succeeded or (gang.members and settings.error) or not (runs or gang.failing):
            return progress
        since = now if known.half_bound_since is None else known.half_bound_since
        due = since + settings.waiting_time
        return progress._replace(half_bound_since=since, overdue=due <= now, review_at=due if due > now else None)

    def _review_repairs(self, gang: Gang, progress: GangProgress, now: int) -> None:
        """After a failed bind the room is held for the gang's waiting time. A lost member's, until it is replaced."""
        state, lost = self._state, []
        holds = sorted(state.holds.repairs_of({gang.name}), key=lambda h: (h.pod.uid not in gang.members, h.pod.uid))
        missing = gang.lacks(gang.placed) if gang.members else len(holds)
        for index, hold in enumerate(holds):
            is_lost = hold.pod.uid not in gang.members
            is_in_time = not progress.overdue or (is_lost and _backs_off(hold.pod))
            needs_repair = progress.half_bound_since is not None and is_in_time
            is_useful = needs_repair and (not is_lost or gang.placed or progress.started)
            if index >= missing or not is_useful or hold.pod.uid in gang.placed:
                state.release_hold(hold)
            elif is_lost:
                lost.append(hold._replace(since=now, until=0) if hold.until is None else hold)
        if lost:
            self._await_replacements(lost, max((progress.failures, *(job.failed for job in gang.controller_objects()))))

    def _await_replacements(self, holds: list[Hold], failures: int) -> None:
        """A Job's back-off runs from its latest failure, so each failure extends the earlier holds."""
        after_backoff = max(hold.since for hold in holds) + job_backoff(failures) + _AFTER_BACKOFF
        for hold in holds:
            until = after_backoff if _backs_off(hold.pod) else hold.since + _REPLACEMENT_TIME
            if until > (hold.until or 0):
                self._state.set_hold(hold._replace(until=until))


def _backs_off(member: Pod) -> bool:
    return member.lifecycle.controller_kind == "Job"


def _mode_for(gang: Gang, progress: GangProgress, gangs: Gangs) -> MemberMode:
    """How the gang's waiting members are to start. docs/gangs.md gives the same rules by match policy."""
    settings, policy = gang.settings, gang.settings.match_policy
    step = step_of(settings.gather_rules) if gang.count_waiting() else 1
    begins_a_multiple = step > 1 and not len(gangs.workers_of(placed_members([gang]))) % step
    if not gang.lacks(gang.placed) and not settings.error:
        return MemberMode.TOGETHER if begins_a_multiple else MemberMode.ALONE
    if _is_finishing(gang, progress):
        return MemberMode.ALONE
    if settings.error or not (gang.placed or progress.started):
        return MemberMode.TOGETHER
    if not gang.placed:  # The other gangs of its group are running.
        return MemberMode.TOGETHER if progress.succeeded else MemberMode.REPAIR_TOGETHER
    goes_alone = policy == ONLY_WAITING or (progress.started and policy == ONCE_SATISFIED and not begins_a_multiple)
    return MemberMode.REPAIR_ALONE if goes_alone else MemberMode.REPAIR_TOGETHER


def _is_finishing(gang: Gang, progress: GangProgress) -> bool:
    """Whether its members must not wait for their minimum, because those that would make it up have succeeded."""
    if not (progress.started and progress.succeeded):
        return False
    policy, jobs = gang.settings.match_policy, gang.controller_objects()
    to_come = [min(job.replicas, job.completions_left) for job in jobs if job.completions_left is not None]
    if not to_come or (policy == ONCE_SATISFIED and gang.placed):
        return policy != ONLY_WAITING
    return sum(to_come) < gang.settings.minimum


def _is_same_job(gang: Gang, known: GangProgress) -> bool:
    """Whether the members are the last completions of a Job that ran, and not a new run under the same name."""
    ran = filter(None, (known.job, *known.retried))
    return any(uid in gang.controllers for uid in ran) and gang.count_waiting() < gang.settings.minimum


def _resemblance(pod: Pod, grant: Grant, hold: Hold) -> tuple[bool, bool, bool, bool, str]:
    """Whether the new member is on the hold's devices, has its shape, is on its node, and is its very pod."""
    same_node = hold.grant.node == grant.node
    residents = (resident_of(pod, one) for one in (hold.grant, grant))
    held, taken = ({*(each[:2] for each in one.allocations), *one.claimed()} for one in residents)
    overlaps, uid = same_node and bool(held & taken), hold.pod.uid
    return overlaps, hold.pod.own_shape == pod.own_shape, same_node, uid == pod.uid, uid
