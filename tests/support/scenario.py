"""Runs a scenario one instant at a time, and gives its decisions as lines that read like a transcript."""

from datetime import UTC, datetime, timedelta

from connectors.kubernetes.kinds import trimmed
from connectors.logs.records import Record
from streams.model.dra.allocation import describe_claims
from streams.model.pod import bound_node
from streams.model.policy import Policy
from streams.replay.api_server import ApiServer
from streams.replay.replay import Replay
from tests.support.objects import event


def transcript(decision):
    name = decision.pod.removeprefix("default/")
    if decision.type == "unschedulable":
        return f"{name} waits: {', '.join(decision.rejections)}"
    if decision.type == "unreserve":
        return f"{name} leaves {decision.node}: {decision.reason}"
    if decision.reason in ("preempt", "reclaim"):
        return f"{name} is {decision.reason}ed on {decision.node} for {decision.for_pod.removeprefix('default/')}"
    if decision.reason == "overrun":
        return f"{name} is ended on {decision.node}: overrun"
    if decision.type == "evict":
        gain = "" if decision.for_pod == decision.pod else f" for {decision.for_pod.removeprefix('default/')}"
        verb = "would move" if decision.dry_run else "moves"
        return f"{name} {verb} from {decision.node} to {decision.to}: {decision.reason}{gain}"
    devices = sorted((decision.devices or {}).items(), key=lambda item: item[0] != "gpu")
    held = "".join(f" {kind} {','.join(str(entry['minor']) for entry in entries)}" for kind, entries in devices)
    held += f" {claimed}" if (claimed := describe_claims((decision.claims or {}).values())) else ""
    return f"{name} -> {decision.node}{held}" + (f" ({decision.alignment})" if decision.alignment else "")


def record_at(second, event_type, item=None):
    time = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second)
    return record(event(item, event_type) | {"time": f"{time:%Y-%m-%dT%H:%M:%SZ}"})


def record(watch_event):
    item = trimmed(watch_event["object"]) if "object" in watch_event else {}
    return Record("scenario", 1, watch_event["type"], watch_event.get("time"), item)


class SharedApiServer(ApiServer):
    """Leaves a pod that is first seen bound with its own scheduler, as a live cluster does. A replay makes it ours."""

    def _as_seen(self, item, uid, known):
        seen = super()._as_seen(item, uid, known)
        if bound_node(item) and not known.is_replayed:
            seen["spec"]["schedulerName"] = item["spec"].get("schedulerName")
            seen["metadata"]["labels"] = item["metadata"].get("labels")
        return seen


class Cluster:
    def __init__(self, *items, **policy):
        self.problems = []
        self.decisions = []
        self.overlaps = []
        self.replay = Replay(Policy(**policy), self.problems.append)
        self.replay._api_server = SharedApiServer(self.replay.engine.policy.scheduler_names[0], self.problems.append)
        self.engine = self.replay.engine
        self._second = 0
        self.opening = self.add(*items)

    def add(self, *items):
        return self.instant(*(("ADDED", item) for item in items))

    def modify(self, *items):
        return self.instant(*(("MODIFIED", item) for item in items))

    def delete(self, *items):
        return self.instant(*(("DELETED", item) for item in items))

    def instant(self, *changes):
        self._second += 1
        return self._run([record_at(self._second, event_type, item) for event_type, item in changes])

    def wait(self, seconds):
        """Timers fire on the way."""
        ticks = self._second, self._second + seconds
        self._second += seconds
        return self._run([record_at(second, "TICK") for second in ticks])

    def _run(self, records):
        made = []
        for instant in self.replay.run([records]):
            made += instant.decisions
            self.now = instant.time
            self.overlaps += instant.overlaps
        self.decisions += made
        return [transcript(decision) for decision in made]

    @property
    def last(self):
        return self.decisions[-1]


def outcome(item, *cluster, **policy):
    """The one decision about a pod that is added to a cluster, less the pod's name."""
    (line,) = Cluster(*cluster, **policy).add(item)
    return line.partition(" ")[2]


def placed(lines):
    """The node of each pod that these lines of a transcript reserve."""
    return {line.split()[0]: line.split()[2] for line in lines if " -> " in line}


def preempted(lines):
    return [line.split()[0] for line in lines if " is preempted " in line]


def held(cluster):
    """The node on which room is held for each pod in the queue."""
    return {each.pod.name: each.grant.node for each in cluster.engine.state.holds.queued.values()}
