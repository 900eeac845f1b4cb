"""Seeded logs in which everything happens: churn, failing devices, flapping nodes, other schedulers."""

from random import Random

from tests.support.objects import (
    GPU,
    JOINT,
    MEMORY,
    MODEL,
    PERCENT,
    RATIO,
    RDMA,
    REQUIRED,
    SAME_PCIE,
    SHARED,
    VF,
    WELL_PLANNED,
    budget,
    changed,
    device,
    event,
    hint,
    node,
    owned,
    pod,
)

LAYOUTS = ("ggnn ggnn | ggnn ggnn", "gn gn | gn gN", "ggggnn | gggg", "g g nn | g g nn", "ggn Ggn")
SHUNS_DB = {"podAntiAffinity": {REQUIRED: [{"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "zone"}]}}


def random_pod(rng, name):
    gpus = rng.choice([1, 1, 2, 4])
    asked = rng.choice(
        [{GPU: gpus}, {GPU: gpus}, {PERCENT: 30}, {MEMORY: rng.choice(["512Mi", "50Gi"])}, {SHARED: 2, RATIO: 120}, {}]
    )
    annotations = {}
    if rng.random() < 0.5:
        nics, annotations = rng.choice(
            [(100, {}), (200, {}), (1, VF), (40, hint(rdma={"allocateStrategy": "ApplyForAll"}))]
        )
        asked, annotations = asked | {RDMA: nics}, annotations | rng.choice([{}, JOINT, SAME_PCIE])
    spec = rng.choice([{}, {}, {"priority": 5}, {"nodeSelector": {"zone": "0"}}, {"resourceClaims": [{"name": "c"}]}])
    spec |= {"labels": {"app": rng.choice(["db", "web", "web"])}}
    return pod(name, asked | {"cpu": rng.choice([1, 8, 24])}, annotations, **spec)


def random_instants(seed, length=60, well_planned=None):
    """Lists of events. No object appears twice in one."""
    rng = Random(seed)
    servers = {}
    for number in range(5):
        name, labelled = f"n{number}", rng.random() < 0.5
        labels = WELL_PLANNED if (labelled if well_planned is None else well_planned) else {}
        servers[name] = (
            node(name, labels={"zone": str(number % 2), MODEL: rng.choice(["A100", "H800"])}, room={GPU: 8}),
            device(name, rng.choice(LAYOUTS), labels=labels, flat=rng.random() < 0.15),
        )
    instants = [[event(item, "ADDED", 0) for pair in servers.values() for item in pair]]
    alive = []
    for second in range(1, length):
        changes = []
        for _ in range(min(len(alive), rng.choice([0, 1, 2, 3]))):
            item = alive.pop(rng.randrange(len(alive)))
            changes.append(rng.choice([(item, "DELETED"), (changed(item, "status.phase", "Succeeded"), "MODIFIED")]))
        for index in range(rng.choice([0, 1, 2, 5])):
            item = random_pod(rng, f"p{second}-{index}")
            if rng.random() < 0.05:
                item = pod(f"stranger-{second}-{index}", {GPU: 1}, nodeName=rng.choice(list(servers)))
            elif rng.random() < 0.03:
                item = pod(f"loner-{second}-{index}", nodeName=rng.choice(list(servers)), affinity=SHUNS_DB)
            alive.append(item)
            changes.append((item, "ADDED"))
        if rng.random() < 0.25:
            its_node, its_device = rng.choice(list(servers.values()))
            upsets = [
                (its_node, "DELETED"),
                (changed(its_node, "spec.unschedulable", True), "MODIFIED"),
                (its_device, "DELETED"),
                (changed(its_device, "spec.devices.0.health", False), "MODIFIED"),
            ]
            repair = [(its_node, "MODIFIED"), (its_device, "MODIFIED")]
            changes += [rng.choice(upsets)] if rng.random() < 0.4 else repair
        instants.append([event(item, event_type, second) for item, event_type in changes])
    return instants


def crowded_instants(seed, length=60, step=20):
    """Churn near full load among pods that may be moved, an instant every `step` seconds. A few GPUs fail."""
    rng = Random(seed)
    devices = [device(f"n{number}", rng.choice(("ggnn ggnn | ggnn ggnn", "gn gn | gn gn"))) for number in range(6)]
    guards = budget("a", {"team": "0"}, maxUnavailable=1), budget("b", {"team": "1"}, maxUnavailable=0)
    start = *devices, *(node(each["metadata"]["name"]) for each in devices), *guards
    instants, alive = [[event(item, "ADDED", 0) for item in start]], []
    for number in range(1, length):
        changes = [(alive.pop(rng.randrange(len(alive))), "DELETED") for _ in range(len(alive) // 9)]
        for index in range(rng.choice([1, 2, 3])):
            asked, annotations = rng.choice(
                [
                    *[({GPU: gpus}, {}) for gpus in (1, 1, 1, 2, 4, 8)],
                    *[({PERCENT: share}, {}) for share in (30, 50)],
                    *[({GPU: gpus, RDMA: 100}, scope) for gpus in (1, 2) for scope in (JOINT, SAME_PCIE)],
                    *[({RDMA: nics}, {}) for nics in (100, 200)],
                ]
            )
            team, namespace = rng.randrange(12), rng.choice(["default", "default", "lab"])
            item = pod(f"p{number}-{index}", asked, annotations, labels={"team": str(team)}, namespace=namespace)
            alive.append(owned(item, f"team-{team}"))
            changes.append((alive[-1], "ADDED"))
        if rng.random() < 0.05:
            changes.append((changed(rng.choice(devices), "spec.devices.0.health", False), "MODIFIED"))
        instants.append([event(item, event_type, number * step) for item, event_type in changes])
    return instants
