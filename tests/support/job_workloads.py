"""Seeded logs of training jobs on a crowded cluster: gangs, priorities, relations and claims together."""

import json
from random import Random

from tests.support.jobs import (
    BLOCK,
    HOST,
    SPINE,
    away_from,
    claim,
    fabric,
    gang,
    gang_settings,
    gathered,
    mounting,
    near,
    reservation,
    spread,
    storage_class,
    successor,
    term,
    volume,
)
from tests.support.objects import GPU, PERCENT, RDMA, SAME_PCIE, VF, budget, changed, event, owned, pod, running

PLAN = "abc de | fg"
STEP = 20  # seconds between instants


def demand(rng):
    return rng.choice(
        [
            *[({GPU: gpus}, {}) for gpus in (1, 1, 2, 4)],
            *[({PERCENT: share}, {}) for share in (30, 50)],
            ({GPU: 2, RDMA: 1}, VF | SAME_PCIE),
            ({GPU: 1, RDMA: 100}, {}),
            ({"cpu": 30}, {}),
        ]
    )


def ties(rng, app):
    other, key = rng.choice([app, "a0", "a1"]), rng.choice([HOST, "block"])
    return rng.choice(
        [
            {"affinity": away_from(term(other, key))},
            {"affinity": near(term(other, "block"))},
            {"topologySpreadConstraints": [spread(app, key)]},
            {"volumes": mounting(f"data-{rng.randrange(4)}")},
        ]
    )


def random_job(rng, name, priorities, tied):
    """A pod alone, a gang, or a group of two gangs."""
    app, (asked, annotations) = f"a{rng.randrange(4)}", demand(rng)
    options = {"priority": rng.choice(priorities), "labels": {"app": app}}
    options |= {"terminationGracePeriodSeconds": rng.choice([0, 5, 30])}
    options |= ties(rng, app) if rng.random() < tied else {}
    if rng.random() < 0.6:
        pods = [pod(name, asked, annotations, **options)]
    else:
        size = rng.choice([2, 2, 3, 4, 6])
        annotations = annotations | rng.choice(
            [{}, {}, gathered(), gathered(SPINE), gathered(BLOCK, "PreferGather", podCountMultiple=2 - size % 2)]
        )
        annotations |= gang_settings(match_policy=rng.choice(["once-satisfied", "waiting-and-running", "only-waiting"]))
        annotations |= gang_settings(waiting_time="2m")
        helpers = []
        if rng.random() < 0.2:
            annotations |= gang_settings(groups=json.dumps([f"default/{name}", f"default/{name}m"]))
            shared = {key: value for key, value in annotations.items() if key.endswith("groups")}
            helpers = gang(f"{name}m", 1, {"cpu": 8}, settings=shared, **options)
        pods = helpers + gang(name, size, asked, rng.choice([size, size, size - 1]), annotations, **options)
    return [owned(each, name) for each in pods] if rng.random() < 0.7 else pods


def of_a_service(item, revision):
    labels = item["metadata"]["labels"] | {"pod-template-hash": revision}
    return owned(changed(item, "metadata.labels", labels), f"{labels['app']}-{revision}")


def job_instants(seed, length=50, priorities=(0, 0, 5, 9), tied=0.25, upsets=0.1, services=0):
    """Lists of events. No object appears twice in one. Each job ends within 14 instants, started or not."""
    rng = Random(seed)
    servers = fabric(PLAN, "gn gn | gn gn", vfs=1)
    nodes = [each for each in servers if each["kind"] == "Node"]
    storage = [
        storage_class(),
        *(claim(f"data-{n}") for n in range(4)),
        *(volume(f"v-{on}", on) for on in ("a", "bc", "g")),
    ]
    kept = reservation("kept", running("", "g", gpus=[3]))
    start = *servers, *storage, kept, budget("guard", {"app": "a0"}, maxUnavailable=1)
    instants = [[(item, "ADDED") for item in start], *([] for _ in range(length + 16))]
    for number in range(1, length):
        for index in range(rng.choice([0, 1, 1, 2])):
            pods, end = random_job(rng, f"j{number}x{index}", priorities, tied), number + rng.randrange(4, 15)
            if services and rng.random() < services:
                pods = [of_a_service(each, rng.choice(["v1", "v2"])) for each in pods]
            for each in pods:
                instants[number + (rng.random() < 0.15)].append((each, "ADDED"))
            if rng.random() < 2 * upsets:
                lost = pods.pop()
                instants[number + 2].append((lost, "DELETED"))
                instants[number + rng.choice([2, 3])].append((successor(lost), "ADDED"))
                pods.append(successor(lost))
            done = rng.random() < 0.5
            for each in pods:
                ending = (changed(each, "status.phase", "Succeeded"), "MODIFIED") if done else (each, "DELETED")
                instants[end + (rng.random() < 0.1)].append(ending)
        if number % 3 == 0 and rng.random() < 3 * upsets:
            drained = rng.choice(nodes)
            instants[number].append((changed(drained, "spec.unschedulable", True), "MODIFIED"))
            instants[number + 2].append((drained, "MODIFIED"))
    return [
        [event(item, event_type, number * STEP) for item, event_type in changes] or [event(None, "TICK", number * STEP)]
        for number, changes in enumerate(instants)
    ]
