"""Gangs, preemption, reclaim, moves and rollouts under the real controllers, over and over while the faults strike.

Each has nodes of its own in one pool, so it knows just which pods must run, and which may be evicted.
"""

import threading
from collections import Counter
from contextlib import suppress
from itertools import count
from types import MappingProxyType

from tests.support.apps import HIGH, NEW_VERSION, bare_pod, deployment, gang_job, gpu_node, has_rolled_out
from tests.support.cluster_state import is_waiting, pods_of, why_it_waits
from tests.support.dra import claim_template, dra_server, gpus
from tests.support.jobs import HOST
from tests.support.live_claims import from_template
from tests.support.live_teams import gpus_in_status, in_team, team
from tests.support.objects import GPU
from tests.support.promises import is_alive, name_of, node_of
from tests.support.servers.control_plane import CALL_ERRORS, PATHS, Refused

HOLD_AFTER = 2


class Abandoned(Exception):
    pass


class Activity:
    """Repeats `round` in a thread. A step may wait as long as a fault lasts, so only the rig sets a limit."""

    NAME, GPUS = "", ()  # on each of its nodes
    POOL = MappingProxyType({"pool": "apps"})

    def __init__(self, kube, kubelet):
        self.rounds, self.waits_for, self.broken = 0, "its start", None
        self.victims = Counter()  # how many pods of each app had to be evicted
        self._kube, self._kubelet = kube, kubelet
        self._labels = self.POOL | {"activity": self.NAME}
        self._here = {"nodeSelector": self._labels}
        self._nodes = [f"{self.NAME}-{number}" for number in range(len(self.GPUS))]
        self._finishing, self._abandoned = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run)

    def create_nodes(self):
        for name, size in zip(self._nodes, self.GPUS, strict=True):
            self._kube.create(*gpu_node(name, size, **self._labels))

    def start(self):
        self._thread.start()

    def finish(self):
        """The round that is under way will be the last."""
        self._finishing.set()

    @property
    def is_busy(self):
        return self._thread.is_alive()

    def abandon(self):
        self._abandoned.set()
        if self.is_busy:
            self._thread.join()

    def round(self, suffix):
        raise NotImplementedError

    def _run(self):
        try:
            for number in count():
                self.round(f"-{number}")
                self.rounds += 1
                if self._finishing.is_set():
                    break
        except Exception as error:
            self.broken = f"{self.NAME}: {error!r}"

    def _until(self, condition, what):
        self.waits_for = what
        while not self._abandoned.is_set():
            with suppress(*CALL_ERRORS):  # The API server may be away.
                if result := condition():
                    return result
            self._abandoned.wait(0.25)
        raise Abandoned

    def _do(self, action, *arguments):
        def is_done():
            try:
                action(*arguments)
            except Refused as refusal:
                return refusal.status in (404, 409)  # An attempt whose reply was lost has done it.
            return True

        self._until(is_done, f"{action.__name__} to be accepted")

    def _create(self, *items):
        for item in items:
            self._do(self._kube.create, item)

    def _delete(self, kind, app):
        self._do(self._kube.delete, kind, app)
        self._until(lambda: not pods_of(self._kube, app, bool), f"the pods of {app} to go")

    def _runs(self, app, size=1):
        return self._until(lambda: len(pods := pods_of(self._kube, app)) == size and pods, f"{size} of {app} to run")

    def _evicts_for(self, gainer, app, needed):
        """Starts the pod `gainer`, for which `needed` pods of `app` must go from one node."""
        self.victims[app] = needed
        self._create(gainer)
        (started,) = self._runs(name_of(gainer))
        evicted = [node_of(each) for each in self._kubelet.evicted() if each["metadata"]["labels"].get("app") == app]
        assert set(evicted) <= {node_of(started)}, f"{app} was evicted in vain: from {evicted}, for {node_of(started)}"


class Gangs(Activity):
    """Two Jobs that each need three of the four nodes, so that a partial start of both would be a deadlock."""

    NAME, GPUS = "gangs", (2, 2, 2, 2)

    def round(self, suffix):
        jobs = [f"train{suffix}", f"tune{suffix}"]
        self._create(*(gang_job(name, 3, {GPU: 2}, **self._here) for name in jobs))
        while jobs:
            whole = self._until(
                lambda: next((name for name in jobs if len(pods_of(self._kube, name)) == 3), None),
                f"one of the gangs {jobs} to be whole",
            )
            jobs.remove(whole)
            for other in jobs:
                self._assert_none_is_bound(other)
            for member in self._runs(whole, 3):
                self._do(self._kubelet.succeed, member)
            self._delete("Job", whole)

    def _assert_none_is_bound(self, gang):
        members = self._until(lambda: pods_of(self._kube, gang, is_alive), f"the members of {gang}")
        assert all(map(is_waiting, members)), f"the gang {gang} is partial"


class Preemption(Activity):
    NAME, GPUS = "preemption", (2, 2)

    def round(self, suffix):
        filler, urgent = f"{self.NAME}-filler{suffix}", f"{self.NAME}-urgent{suffix}"
        self._create(deployment(filler, 4, **self._asking(1), **self._here))
        self._runs(filler, 4)
        self._evicts_for(bare_pod(urgent, **self._asking(2), **HIGH, **self._here), filler, 2)
        self._delete("Pod", urgent)
        self._runs(filler, 4)
        self._delete("Deployment", filler)

    def _asking(self, number):
        return {"asked": {GPU: number}}


class Claims(Preemption):
    """The same with resource claims, whose devices are free only once the controller has cleared them."""

    NAME = "claims"

    def create_nodes(self):
        self._kube.create(*(claim_template(f"gpus-{number}", gpus(number)) for number in (1, 2)))
        for name, size in zip(self._nodes, self.GPUS, strict=True):
            self._kube.create(*dra_server(name, "g" * size, labels=self._labels))

    def _asking(self, number):
        return {"asked": None, **from_template(f"gpus-{number}")}


class Reclaims(Activity):
    """One team borrows all that the other is guaranteed. They have a pool to themselves, so that it is all theirs."""

    NAME, GPUS, POOL = "reclaims", (2, 2), MappingProxyType({"pool": "teams"})
    _QUOTAS = team("borrower", 2, 4, labels=dict(POOL)), team("owner", 2, 2, labels=dict(POOL))

    def create_nodes(self):
        super().create_nodes()
        self._kube.create(*self._QUOTAS)

    def round(self, suffix):
        borrowed, owed = f"borrowed{suffix}", f"owed{suffix}"
        self._create(in_team("borrower", deployment(borrowed, 4, {GPU: 1}, **self._here)))
        self._runs(borrowed, 4)
        self._evicts_for(in_team("owner", bare_pod(owed, {GPU: 2}, **self._here)), borrowed, 2)
        self._until(lambda: {gpus_in_status(self._kube, each) for each in self._QUOTAS} == {"2"}, "each quota's status")
        self._delete("Pod", owed)
        self._runs(borrowed, 4)
        self._delete("Deployment", borrowed)


class Moves(Activity):
    """A pod on each node makes the two replicas spread, and leaves both nodes half free when it goes."""

    NAME, GPUS = "moves", (2, 2)

    def round(self, suffix):
        plugs = {f"plug-{name}{suffix}": {"nodeSelector": self.POOL | {HOST: name}} for name in self._nodes}
        spread, wide = f"spread{suffix}", f"wide{suffix}"
        self._create(*(bare_pod(name, {GPU: 1}, **where) for name, where in plugs.items()))
        for name in plugs:
            self._runs(name)
        self._create(deployment(spread, 2, {GPU: 1}, **self._here))
        self._runs(spread, 2)
        for name in plugs:
            self._delete("Pod", name)
        self._evicts_for(bare_pod(wide, {GPU: 2}, **self._here), spread, 1)
        self._runs(spread, 2)
        self._delete("Deployment", spread)
        self._delete("Pod", wide)


class Rollouts(Activity):
    """Each begins when a pod that needs the whole node has waited past `holdAfter`."""

    NAME, GPUS = "rollouts", (4,)

    def round(self, suffix):
        web, large = f"web{suffix}", f"large{suffix}"
        self._create(deployment(web, 2, {GPU: 1}, **self._here))
        self._runs(web, 2)
        self._create(bare_pod(large, {GPU: 4}, **self._here))
        self._until(lambda: why_it_waits(self._kube, large), f"{large} to be refused")
        self._abandoned.wait(HOLD_AFTER + 0.5)
        path = f"{PATHS['Deployment']}/{web}"
        self._do(self._kube.call, "PATCH", path, NEW_VERSION)
        self._until(lambda: has_rolled_out(self._kube.call("GET", path)), f"the rollout of {web}")
        self._delete("Deployment", web)
        self._runs(large)
        self._delete("Pod", large)


ACTIVITIES = Gangs, Preemption, Claims, Reclaims, Moves, Rollouts
