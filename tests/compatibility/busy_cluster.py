"""A cluster of two pools, stopped at a moment when the state has a row in every table.

In the default pool, the descheduler is moving `x` so that `big` can start, and room is held for `starved`.
In the red pool, a gang has a member whose bind failed, and `urgent` has preempted after one refused eviction.
"""

from connectors.topics.messages import PODS, TOPIC_OF_KIND
from tests.support.jobs import POD_GROUP, claim, pod_group, storage_class, volume
from tests.support.moves import in_the_way, replacement
from tests.support.objects import GPU, PERCENT, asking, budget, changed, device, node, pod, pooled, replica, running
from tests.support.pipeline import Partitions, fail_bind, refuse

POLICY = {
    "pool_label": "pool",
    "hold_after": "5s",
    "descheduler": {"strategies": ["defragment"], "dry_run": False, "min_runtime": "0"},
}
RED = {"nodeSelector": {"pool": "red"}}
X = in_the_way()
STAYER, VICTIM = (replica(name, "e", gpus=[minor], **RED) for minor, name in enumerate(("stayer", "victim")))
BLOCKERS = running("first", "c", gpus=[0]), running("second", "c", gpus=[1, 2, 3])
JOB = [pod(f"job-{rank}", {GPU: 1}, labels={POD_GROUP: "job"}, **RED) for rank in range(2)]
SIX_HOURS = 6 * 3600


def stopped_partitions():
    partitions = Partitions(
        *(*pooled("a", None), *pooled("b", None, "g"), X),
        *(node("c", labels={"size": "large"}), device("c", "gggg"), *BLOCKERS),
        *(*pooled("d", "red"), node("e", labels={"pool": "red", "size": "large"}), device("e", "gg"), STAYER, VICTIM),
        *(pod_group("job", 2), budget("guard", {"app": "web"}, maxUnavailable=1)),
        *(storage_class(), claim("data"), volume("disk", "d")),
        **POLICY,
    )
    default, red = partitions.pipelines
    partitions.run()
    partitions.run(seconds=SIX_HOURS - 30)

    partitions.change("ADDED", pod("big", {GPU: 2}, nodeSelector={"kubernetes.io/hostname": "a"}))
    default.propose()
    partitions.change("ADDED", pod("starved", {GPU: 4}, nodeSelector={"size": "large"}))
    partitions.change("ADDED", brief := pod("brief", {"cpu": 1}))
    partitions.change("ADDED", pod("nowhere", {PERCENT: 50}, nodeSelector={"size": "none"}))
    partitions.run(seconds=20)

    for member in JOB:
        partitions.watch("ADDED", member)
    partitions.run()
    partitions.bind(JOB[0])
    urgent = changed(asking("urgent", "red"), "spec.nodeSelector.size", "large")
    partitions.change("ADDED", changed(urgent, "spec.priority", 100))
    refuse(red, "stayer")
    red.now = default.now = red.now + 10_000_000  # The next step writes a snapshot to each journal.
    partitions.run()
    red.send([(PODS, "garbage", b"[]")])
    fail_bind(red, "job-1")

    # While the connectors list the cluster again nothing is decided, so this pod's unreserve is still owed.
    default.mark("Pod", synced=False)
    partitions.watch("DELETED", brief)
    default.run()
    return partitions


def go_on(default, red):
    """Lets all that was under way come to its end. Returns the decisions of each step."""

    def after(pipeline, event_type, *items):
        pipeline.publish(event_type, *items)
        return pipeline.run()

    for each in default, red:
        each.mark(*TOPIC_OF_KIND, term="of the new release")
    return [
        default.run(),
        after(default, "DELETED", BLOCKERS[0]),
        after(default, "ADDED", pod("thief", {GPU: 1})),
        after(default, "DELETED", X),
        after(default, "ADDED", replacement(X, "x-again")),
        after(default, "DELETED", BLOCKERS[1]),
        after(red, "ADDED", asking("red-thief", "red")),
        after(red, "DELETED", VICTIM),
    ]
