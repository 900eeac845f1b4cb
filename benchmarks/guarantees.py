"""Which jobs of a log arrived within their team's guarantee, and how long they waited.

It shares no code with the engine. It takes from the decisions only where each pod was, and then counts GPUs. It suits
logs like those of `logs.teams`: whole GPUs, one priority, and a quota for each namespace, with no parents.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from itertools import combinations

from tests.support.objects import GPU
from tests.support.teams import GANG

FREE, RECLAIMABLE, NO_ROOM = "free", "reclaimable", "no room"


@dataclass(eq=False)
class Job:
    """A pod, or the members of a gang."""

    team: str
    each: int  # the GPUs of one pod
    grace: int
    pods: list = field(default_factory=list)
    arrival: float = 0  # that of its last pod
    start: float | None = None
    room: str | None = None  # what counting showed when it arrived; None if it was beyond the guarantee

    @property
    def gpus(self):
        return self.each * len(self.pods)


class Log:
    def __init__(self, path):
        self.nodes, self.least, self.most, self.jobs, self.end = {}, Counter(), Counter(), {}, 0
        with open(path) as file:
            for event in map(json.loads, file):
                self.end = _seconds(event["time"])
                if event["type"] == "ADDED":
                    self._add(event["object"], event["object"]["metadata"])

    @property
    def quotas(self):
        return "none" if not self.most else "static" if self.least == self.most else "elastic"

    def _add(self, item, metadata):
        if item["kind"] == "Node":
            self.nodes[metadata["name"]] = int(item["status"]["allocatable"][GPU])
        elif item["kind"] == "ElasticQuota":
            self.least[metadata["namespace"]] = int(item["spec"]["min"][GPU])
            self.most[metadata["namespace"]] = int(item["spec"]["max"][GPU])
        elif item["kind"] == "Pod":
            team, spec = metadata["namespace"], item["spec"]
            name = team, metadata.get("annotations", {}).get(GANG + "name", metadata["name"])
            each = int(spec["containers"][0]["resources"]["limits"][GPU])
            job = self.jobs.setdefault(name, Job(team, each, spec.get("terminationGracePeriodSeconds", 30)))
            job.pods.append(f"{team}/{metadata['name']}")
            job.arrival = self.end


def guaranteed_jobs(log, decisions):
    """A job is within the guarantee if it fits there beside its team's running pods and such jobs that still wait."""
    job_of = {pod: job for job in log.jobs.values() for pod in job.pods}
    # At one time, pods end first, then jobs arrive, and then the scheduler acts.
    steps = [(job.arrival, 1, job) for job in log.jobs.values()]
    steps += ((_seconds(each.time), 0 if each.type == "unreserve" else 2, each) for each in decisions)
    running, waiting = {}, []  # `running` has the node, by UID, and the job of each pod that is not leaving
    for time, order, step in sorted(steps, key=lambda step: step[:2]):
        if order == 1:
            used = sum(job.each for _, job in running.values() if job.team == step.team)
            if used + sum(job.gpus for job in (*waiting, step) if job.team == step.team) <= log.least[step.team]:
                step.room = _room_for(step, [job for job in waiting if job.room != NO_ROOM], running.values(), log)
                waiting.append(step)
        elif step.type == "reserve":
            running[step.uid] = step.node, (job := job_of[step.pod])
            if job in waiting:
                waiting.remove(job)
                job.start = time
        elif step.type in ("unreserve", "evict"):
            running.pop(step.uid, None)
    return [job for job in log.jobs.values() if job.room]


def _room_for(job, earlier, running, log):
    """The jobs that came earlier get their room first. The search is greedy, so it may miss room for a gang."""
    places, used, free = defaultdict(Counter), Counter(), dict(log.nodes)  # `places` has each job's GPUs by node
    for node, each in running:
        places[each][node] += each.each
        used[each.team] += each.each
        free[node] -= each.each
    evicts = False
    for each in (*earlier, job):
        for _ in each.pods:
            if roomy := [node for node in free if free[node] >= each.each]:
                free[min(roomy, key=free.get)] -= each.each
                continue
            victims_on = defaultdict(list)
            for other, nodes in places.items():
                for node in nodes if used[other.team] > log.least[other.team] else ():
                    victims_on[node].append(other)
            ways = (way for node in free for way in _ways(node, each.each - free[node], victims_on[node], places))
            allowed = (way for way in ways if _are_borrowed(way[1], places, used, log.least))
            if not (best := min(allowed, key=lambda way: (sum(v.gpus for v in way[1]), free[way[0]]), default=None)):
                if each is job:
                    return NO_ROOM
                break
            for victim in best[1]:
                evicts |= each is job
                for node, gpus in places.pop(victim).items():
                    free[node] += gpus
                    used[victim.team] -= gpus
            free[best[0]] -= each.each
    return RECLAIMABLE if evicts else FREE


def _ways(node, lacking, candidates, places):
    for size in range(1, len(candidates) + 1):
        for victims in combinations(candidates, size):
            if sum(places[victim][node] for victim in victims) >= lacking:
                yield node, victims


def _are_borrowed(victims, places, used, least):
    """A team must be above its guarantee just before each victim is taken, so the largest goes last."""
    gone = Counter()
    for victim in sorted(victims, key=lambda victim: places[victim].total()):
        if used[victim.team] - gone[victim.team] <= least[victim.team]:
            return False
        gone[victim.team] += places[victim].total()
    return True


def _seconds(time):
    return datetime.fromisoformat(time).timestamp()
