"""The seeded event logs that the benchmarks replay."""

import csv
import json
import math
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

from tests.support.jobs import gang
from tests.support.objects import (
    CORE,
    EVEN,
    GPU,
    JOINT,
    MODEL,
    RATIO,
    RDMA,
    REQUIRED,
    SAME_PCIE,
    VF,
    device,
    node,
    owned,
    pod,
)
from tests.support.teams import GANG, quota

OFFERED_PERCENT = 130
MEAN_LIFE_SECONDS = 3600
START = datetime(2026, 1, 1, tzinfo=UTC)

# Each team's guaranteed part of the GPUs, and its mean demand as a multiple of that.
TEAMS = (1 / 4, 0.6), (3 / 16, 1.5), (1 / 8, 0.5), (1 / 8, 1), (1 / 8, 0.7), (1 / 16, 2), (1 / 16, 0.4), (1 / 16, 0.8)
TEAM_LIFE_SECONDS, DAY = 7200, 86_400

_POD_LIST = "openb_pod_list_"
RECURRING = ("test", 15), ("evaluate", 45), ("tune", 120), ("train", 250)  # each with its minutes


def write(path, events):
    """`events` are (second, type, object)."""
    with open(path, "w") as file:
        for second, event_type, item in events:
            time = (START + timedelta(seconds=second)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            print(json.dumps({"type": event_type, "time": time, "object": item}, separators=(",", ":")), file=file)
    return path


def job(name, asked, annotations=None, **spec):
    """As the API server would give it: with requests as well as limits, and a controller."""
    item = owned(pod(name, {key: value for key, value in asked.items() if value}, annotations, **spec), name)
    resources = item["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["limits"]
    return item


def openb_workloads(folder):
    return sorted(path.stem.removeprefix(_POD_LIST) for path in Path(folder).glob(f"{_POD_LIST}*.csv"))


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def openb(folder, workload="default", seed=1, scale=1, distinct=False):
    """The experiment of Weng et al.: the tasks, trimmed or padded at random to 130% of the GPUs, and none ends.

    With `distinct`, each pod asks for a little more memory and CPU, so that no two have one shape.
    """
    rng = Random(seed)
    servers = table(Path(folder, "openb_node_list_gpu_node.csv")) * scale
    for number, server in enumerate(servers):
        name, gpus = f"node-{number:05}", int(server["gpu"])
        room = {"cpu": f"{server['cpu_milli']}m", "memory": f"{server['memory_mib']}Mi", "pods": 1000}
        room |= {GPU: gpus, CORE: 100 * gpus, RATIO: 100 * gpus}
        yield 0, "ADDED", node(name, labels={MODEL: server["model"]}, room=room)
        yield 0, "ADDED", device(name, "g" * gpus, flat=True)

    tasks = table(Path(folder, f"{_POD_LIST}{workload}.csv"))
    offered, left = [], OFFERED_PERCENT * sum(int(server["gpu"]) for server in servers)
    shuffled = rng.sample(tasks * scale, len(tasks) * scale)
    while (left := left - _percent(task := shuffled.pop() if shuffled else rng.choice(tasks))) >= 0:
        offered.append(task)
    for number, task in enumerate(offered, 1):
        cpu, memory = int(task["cpu_milli"]), int(task["memory_mib"]) * 1024
        if distinct:
            cpu, memory = cpu + rng.randrange(1000), memory + number
        asked = {"cpu": f"{cpu}m", "memory": f"{memory}Ki", CORE: _percent(task), RATIO: _percent(task)}
        spec = {}
        if models := task.get("gpu_spec"):
            term = {"matchExpressions": [{"key": MODEL, "operator": "In", "values": models.split("|")}]}
            spec["affinity"] = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
        yield number / 1000, "ADDED", job(f"task-{number:06}", asked, **spec)


def _percent(task):
    return int(task["num_gpu"]) * int(task["gpu_milli"]) // 10


def churn(nodes=50, pods=3000, load=0.95, seed=1, distinct=False, layouts=(EVEN,), plain=False, **device_options):
    """Pods come at random and live an hour on average, on nodes of 8 GPUs. It ends with the last arrival.

    A quarter ask for a share of a GPU, a quarter for 1 to 8 GPUs, and the rest for those with NICs or VFs. A `plain`
    cluster has only NVIDIA's device plugin, so its pods ask for whole GPUs and nothing else.
    """
    rng = Random(seed)
    for number in range(nodes):
        name, room = f"node-{number:05}", {"cpu": 192, "memory": "2Ti", "pods": 250, GPU: 8}
        yield 0, "ADDED", node(name, room=room if plain else room | {CORE: 800, RATIO: 800, RDMA: 800})
        if not plain:
            yield 0, "ADDED", device(name, layouts[number % len(layouts)], **{"vfs": 4} | device_options)

    requests = [_request(rng) for _ in range(pods)]
    if plain:
        requests = [(gpus, {GPU: gpus}, {}) for gpus, _, _ in requests if gpus >= 1]
    mean_gap = sum(gpus for gpus, _, _ in requests) / len(requests) * MEAN_LIFE_SECONDS / (load * 8 * nodes)
    second, events = 0.0, []
    for number, (gpus, asked, annotations) in enumerate(requests):
        second += rng.expovariate(1 / mean_gap)
        host = {"cpu": f"{int(12_000 * gpus) + distinct * (number % 1000)}m"}
        host["memory"] = f"{int(96 * 2**20 * gpus) + distinct * number}Ki"
        item = job(f"job-{number:06}", asked | host, annotations)
        events += (second, "ADDED", item), (second + 1 + rng.expovariate(1 / MEAN_LIFE_SECONDS), "DELETED", item)
    yield from sorted((event for event in events if event[0] <= second), key=lambda event: event[0])


def crowded_pool(job_hours, blocker_hours=0, nodes=8, load=0.7, hours=48, seed=1):
    """Jobs of one GPU come at random, and end `job_hours` later. Once the first has ended, a gang wants every GPU."""
    rng, life, second = Random(seed), job_hours * 3600, 0.0
    for number in range(nodes):
        yield 0, "ADDED", node(f"node-{number}", room={"pods": 250, GPU: 8, CORE: 800, RATIO: 800})
        yield 0, "ADDED", device(f"node-{number}", EVEN)
    events = [(life, "ADDED", member) for member in gang("whole", nodes, {GPU: 8})]
    if blocker_hours:
        blocker = pod("blocker", {GPU: 1})
        events += (0, "ADDED", blocker), (blocker_hours * 3600, "DELETED", blocker)
    while (second := second + rng.expovariate(load * 8 * nodes / life)) < hours * 3600:
        item = pod(f"job-{len(events):06}", {GPU: 1})
        events += (second, "ADDED", item), (second + life, "DELETED", item)
    yield from sorted((event for event in events if event[0] <= hours * 3600), key=lambda event: event[0])


def teams(quotas="elastic", nodes=64, days=4, seed=1, limits=0.0, recurring=False):
    """Eight teams whose busy hours differ. A job has 1 to 32 GPUs with their NICs, and above 8 it is a gang.

    With `static` quotas a team may not borrow. The jobs are the same with those, and with `none`. `limits` is the part
    of the jobs that declare one, of one to three times their running time. `recurring` jobs are Jobs of four kinds,
    whose runs differ by up to a fifth, except for 3% that take five times as long.
    """
    rng, events = Random(seed), []
    for number in range(nodes):
        room = {"cpu": 192, "memory": "2Ti", GPU: 8, CORE: 800, RATIO: 800, RDMA: 800}
        yield 0, "ADDED", node(name := f"node-{number:05}", room=room)
        yield 0, "ADDED", device(name, vfs=4)
    sizes, odds = (1, 2, 4, 8, 16, 32), (55, 15, 13, 11, 4, 2)
    mean_gpus = sum(size * odd for size, odd in zip(sizes, odds, strict=True)) / 100
    for number, (part, appetite) in enumerate(TEAMS):
        team, least = f"team-{number}", int(8 * nodes * part)
        if quotas != "none":
            yield 0, "ADDED", quota(team, least, least if quotas == "static" else 8 * nodes)
        peak_rate, second, count = 2 * appetite * least / mean_gpus / TEAM_LIFE_SECONDS, 0.0, 0
        while (second := second + rng.expovariate(peak_rate)) < days * DAY:
            if rng.random() > (1 + math.sin(2 * math.pi * (second / DAY + number / len(TEAMS)))) / 2:
                continue
            count += 1
            gpus = min(rng.choices(sizes, odds)[0], least // 8 * 8)
            life = 30 + rng.lognormvariate(math.log(TEAM_LIFE_SECONDS) - 0.72, 1.2)
            name, margin, own = f"job-{count}", rng.uniform(1, 3), Random(f"{seed}/{team}/{count}")
            if recurring:
                stem, minutes = own.choice(RECURRING)
                name, life = f"{stem}-{count}", 60 * minutes * own.uniform(0.8, 1.2) * (5 if own.random() < 0.03 else 1)
            limit = {"activeDeadlineSeconds": math.ceil(life * margin)} if own.random() < limits else {}
            for member in _members(team, name, gpus, second, **limit):
                item = owned(member, name, "Job") if recurring else member
                events += (second, "ADDED", item), (second + life, "DELETED", item)
    yield from sorted((event for event in events if event[0] <= days * DAY), key=lambda event: int(event[0] * 1000))


def _members(team, name, gpus, second, **spec):
    each, created = min(gpus, 8), f"{START + timedelta(seconds=second):%Y-%m-%dT%H:%M:%SZ}"
    asked = {"cpu": 12 * each, "memory": f"{96 * each}Gi", GPU: each, RDMA: 100 * each}
    annotations = JOINT | ({GANG + "name": name, GANG + "min-available": str(gpus // 8)} if gpus > 8 else {})
    for member in (f"{name}-{index}" for index in range(gpus // each)):
        yield job(member, asked, annotations, namespace=team, uid=f"pod-{team}-{member}", created=created, **spec)


def _request(rng):
    kind, gpus = rng.randrange(4), rng.choices((1, 2, 4, 8), (45, 30, 17, 8))[0]
    scope, share = rng.choice((JOINT, SAME_PCIE)), rng.choice((25, 50, 75))
    return (
        (share / 100, {CORE: share, RATIO: share}, {}),
        (gpus, {GPU: gpus}, {}),
        (gpus, {GPU: gpus, RDMA: 100 * gpus}, scope),
        (gpus, {GPU: gpus, RDMA: 1}, scope | VF),
    )[kind]
