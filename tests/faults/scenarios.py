"""Each fault. A scenario starts the rig, does its harm under load, and returns when that has passed."""

import signal
import time
from contextlib import contextmanager

from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from connectors.kafka.requirements import SETTINGS
from connectors.topics.messages import TOPICS
from tests.support.claim_promises import claimed_parts
from tests.support.dra import gpus, resource_claim
from tests.support.live_claims import allocate_as_rival, claims_in, user_of
from tests.support.objects import pod, running
from tests.support.promises import node_of, shares_taken
from tests.support.servers.control_plane import PATHS
from tests.support.servers.faulty_proxy import FaultyProxy
from tests.support.servers.processes import eventually, frozen


def nothing(rig):
    rig.start()
    time.sleep(8)


def kill_9(rig):
    """The worker without the Leases first, and then the one with them."""
    _stop_each(rig, signal.SIGKILL)


def sigterm(rig):
    _stop_each(rig, signal.SIGTERM)


def _stop_each(rig, number):
    rig.start()
    for worker in rig.workers[::-1]:
        worker.popen.send_signal(number)
        assert worker.popen.wait(60) == (0 if number == signal.SIGTERM else -number)
        rig.until_binding()
        rig.replace(worker)


def sigstop(rig):
    """Past the group's session and the Leases."""
    rig.start()
    for worker in rig.workers:
        with frozen(worker):
            time.sleep(12)
        rig.until_shared()
        rig.until_binding()


def one_of_three_brokers_killed(rig):
    rig.start()
    for broker in rig.kafka.brokers[1:]:
        broker.stop()
        time.sleep(1)
        rig.until_binding()
        broker.start()
        eventually(rig.kafka.is_in_sync, "the broker to catch up")


def the_only_broker_killed(rig):
    rig.start()
    rig.kafka.stop()
    time.sleep(3)
    rig.kafka.start()


def the_broker_stalls(rig):
    """Meanwhile 2,000 more pods come and go. Their events must wait in the API server, and not in our memory."""
    rig.start()
    before = [each.metrics()["process_resident_memory_bytes"] for each in rig.workers]
    labels = {f"label-{number}": "x" * 60 for number in range(300)}
    started = time.monotonic()
    with frozen(rig.kafka.process):
        for first in range(0, 2000, 8):
            rig.kube.create(
                *(pod(f"x{first + each}", labels=labels | {"passing": ""}, schedulerName="other") for each in range(8))
            )
            rig.kube.call("DELETE", f"{PATHS['Pod']}?labelSelector=passing")
        after = [each.metrics()["process_resident_memory_bytes"] for each in rig.workers]
    growth = " and ".join(f"{new / old:.2f}" for old, new in zip(before, after, strict=True))
    rig.remarks.append(f"stalled for {time.monotonic() - started:.0f} s, in which memory grew by {growth}")


def the_api_server_restarts(rig):
    rig.start()
    rig.kube.stop_api_server()
    rig.kube.start_api_server()
    # Their watches return late. A ReplicaSet that has missed one of its pods would not replace it for five minutes.
    rig.restart_controllers()


def a_watch_expires(rig):
    """The events of three seconds are lost."""
    proxy = rig.exits.enter_context(FaultyProxy(rig.kube))
    rig.kubeconfig = proxy.kubeconfig_like(rig.kubeconfig)
    rig.start()
    proxy.holding_pod_watches = True
    time.sleep(3)
    proxy.expiring_pod_watches, proxy.holding_pod_watches = True, False
    rig.workers[0].says("the watch of pods has expired")
    proxy.expiring_pod_watches = False


def compaction(rig):
    """Then both workers are replaced, so that they read what is left."""
    rig.start()
    hasty = {"segment.ms": 1000, "min.cleanable.dirty.ratio": 0.01, "max.message.bytes": 2**23}
    topics = {
        f"{rig.stack.prefix}.{name}": kept | hasty for name, kept in SETTINGS.items() if "delete.retention.ms" in kept
    }
    changes = [
        ConfigResource(ConfigResourceType.TOPIC, name, {key: str(value) for key, value in settings.items()})
        for name, settings in topics.items()
    ]
    rig.kafka.administer(lambda admin: admin.alter_configs(changes))
    for topic in ("pods", "state"):
        first = rig.stack.read(topic)
        eventually(
            lambda topic=topic, first=first: len(_places(first) - _places(rig.stack.read(topic))) > 20, "compaction"
        )
    for worker in rig.workers.copy():
        worker.terminate()
        rig.replace(worker)


def _places(records):
    return {(each.partition, each.offset) for each in records}


def a_poison_record_on_each_topic(rig):
    """Then a worker is replaced, so that they are also met at a start."""
    rig.start()
    for topic in TOPICS:
        no_key = None if SETTINGS[topic]["cleanup.policy"] == "delete" else b""  # The broker insists.
        for key, value in ((b"poison", b"\xff{"), (no_key, b"[]"), (b"poison", b'{"v":9}')):
            rig.stack.publish(topic, key, value, partition=1)
    rig.until_binding()
    rig.workers[0].terminate()
    rig.replace(rig.workers[0])
    reported = {each["topic"] for each in rig.stack.values("dead-letters") if "topic" in each}
    assert reported == {*TOPICS} - {"journal", "descheduler-view", "dead-letters"}, reported


@contextmanager
def _without_a_binder(rig):
    """Takes the binder's Lease. The block starts once the engine has reserved devices that look free to others."""
    lease = f"/apis/coordination.k8s.io/v1/namespaces/topostream/leases/{rig.stack.prefix}-binder"
    rig.kube.call("PATCH", lease, {"spec": {"holderIdentity": "the test", "leaseDurationSeconds": 600}})
    eventually(lambda: not any(each.metrics()['role_active{role="binder"}'] for each in rig.workers), "no binder")
    time.sleep(2)
    yield
    rig.kube.call("PATCH", lease, {"spec": {"holderIdentity": ""}})


def another_scheduler_binds(rig):
    """It takes the GPUs that the engine has reserved, before their pods are bound."""
    rig.start()
    with _without_a_binder(rig):
        taken = shares_taken(rig.kube.pods().values())
        places = [
            (f"{pool}-{number:02}", minor)
            for pool in ("plain", "red", "blue")
            for number in range(3)
            for minor in range(8)
        ]
        free = [(name, minor) for name, minor in places if not taken[name, "gpu", minor]]
        rig.kube.create(*(running(f"theirs-{name}-{minor}", name, gpus=[minor]) for name, minor in free))
        time.sleep(1)
    _count_refusals(rig)


def another_scheduler_allocates(rig):
    """The same with resource claims."""

    def reserved_nodes():
        unbound = {f"default/{name}" for name, each in rig.kube.pods().items() if not node_of(each)}
        reserves = (each for each in rig.stack.decisions() if each.claims and each.pod in unbound)
        return sorted({each.node for each in reserves if "-dra-" in each.node})

    rig.start()
    with _without_a_binder(rig):
        nodes = eventually(reserved_nodes, "a reserve with claims")
        taken = claimed_parts(claims_in(rig.kube).values())
        for on in nodes[:2]:
            if free := [device for minor in range(8) if not taken[on, device := f"gpu-{minor}"]]:
                claim = resource_claim(name := f"theirs-{on}", gpus(len(free)))
                _, user = rig.kube.create(claim, user_of(name, name, schedulerName="other"))
                allocate_as_rival(rig.kube, claim, on, *free, consumer=user)
                binding = {"metadata": {"name": name}, "target": {"name": on}}
                rig.kube.call("POST", f"{PATHS['Pod']}/{name}/binding", binding)
        time.sleep(1)
    _count_refusals(rig)


def killed_between_the_writes(rig):
    """The binder is killed with claims allocated and their Bindings unsent, and some of those pods then go."""
    proxy = rig.exits.enter_context(FaultyProxy(rig.kube))
    rig.kubeconfig = proxy.kubeconfig_like(rig.kubeconfig)
    rig.start()
    proxy.holds = lambda _method, path, _body: path.endswith("/binding")
    held_since = time.time()

    def half_done():
        pods, claims = rig.kube.pods(), claims_in(rig.kube).values()
        names = (each["name"] for claim in claims for each in claim["status"].get("reservedFor", ()))
        return [name for name in names if name in rig.load.created and name in pods and not node_of(pods[name])]

    names = eventually(lambda: len(found := half_done()) >= 4 and found, "claims whose pods are not bound")
    binder = next(each for each in rig.workers if each.metrics()['role_active{role="binder"}'])
    binder.kill()
    proxy.holds = lambda *_: False
    rig.remarks.append(f"{len(names)} binds cut short, after Bindings were held for {time.time() - held_since:.0f} s")
    for name in names[::2]:
        rig.kube.delete("Pod", name)
    rig.replace(binder)


def _count_refusals(rig):
    rig.until_binding()
    time.sleep(3)
    refused = sum(each.metrics()['bind_failures_total{cause="fence"}'] for each in rig.workers)
    rig.remarks.append(f"{refused:.0f} grants refused")


def every_topic_deleted(rig):
    rig.start()
    rig.state_lost_at = time.time()
    rig.kafka.administer(lambda admin: admin.delete_topics([f"{rig.stack.prefix}.{each}" for each in TOPICS]))
    for worker in rig.workers:
        worker.says("topics have been deleted")


def a_state_of_another_format(rig):
    rig.start()
    for worker in rig.workers:
        worker.terminate()
    rig.state_lost_at = time.time()
    rig.stack.publish("state", b"engine", b'{"v":2}', partition=1)
    rig.workers.clear()
    rig.add_worker()
    rig.workers[0].says("the saved state has format 2; this release reads format 1); rebuilding it")


def nodes_change_pool(rig):
    """The first of each is the fullest."""
    rig.start()
    for name, pool in (("red-00", "blue"), ("blue-00", None), ("plain-00", "red"), ("red-00", "red")):
        rig.kube.call("PATCH", f"{PATHS['Node']}/{name}", {"metadata": {"labels": {"pool": pool}}})
        time.sleep(2)


def the_policy_changes(rig):
    rig.start()
    rig.set_policy(packing="spread")
    eventually(lambda: any(each.get("policy", {}).get("packing") == "spread" for each in rig.stack.values("journal")))
    rig.until_binding()


SCENARIOS = (
    *(nothing, kill_9, sigterm, sigstop, one_of_three_brokers_killed, the_only_broker_killed, the_broker_stalls),
    *(the_api_server_restarts, a_watch_expires, compaction, a_poison_record_on_each_topic, another_scheduler_binds),
    *(another_scheduler_allocates, killed_between_the_writes),
    *(every_topic_deleted, a_state_of_another_format, nodes_change_pool, the_policy_changes),
)
# Each safeguard, a scenario whose checks must fail without it, and what they must then say.
SABOTAGED = {
    "fence": (another_scheduler_binds, "granted twice"),
    "claim-check": (another_scheduler_allocates, "granted twice"),
    "checkpoint": (kill_9, "is not bound|the ledger has"),
    "resync": (a_watch_expires, "and the cluster as None"),
}
