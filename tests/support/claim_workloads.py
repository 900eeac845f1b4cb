"""Seeded logs of pods with resource claims."""

from random import Random

from tests.support import dra
from tests.support.jobs import gang
from tests.support.objects import GPU, changed, event, node, owned, pod

FABRIC = "fabric.example.com"
LAYOUTS = "gn gn | gn gn", "ggn | ggn", "gg n | g n", "gGn gn"
TEMPLATES = {
    "one": [dra.gpus()],
    "two": [dra.gpus(2), dra.nics()],
    "four": [dra.gpus(4)],
    "pair": dra.pairs(1),
    "pairs": dra.pairs(2),
    "some": [dra.first_available("gpu", dra.choice("three", count=3), dra.choice("one"))],
    "part": [dra.mig("2g.10gb")],
    "port": [dra.request("port", FABRIC), dra.gpus()],
}


def claim_instants(seed):
    rng, alive, second = Random(seed), [], 0
    ports = dra.resource_slice("rack", FABRIC, [dra.slice_device(f"port-{n}") for n in range(2)], allNodes=True)
    items = [dra.gpu_class(extendedResourceName=GPU), *dra.CLASSES[1:], dra.device_class(FABRIC), ports]
    items += (item for name in "abc" for item in dra.dra_server(name, rng.choice(LAYOUTS), room={"cpu": 8}))
    items += node("m"), dra.mig_slice("m"), node("plugin", room={GPU: 2})
    items += (dra.claim_template(name, *parts) for name, parts in TEMPLATES.items())
    items += (dra.resource_claim(f"shared-{n}", *TEMPLATES[name]) for n, name in enumerate(("one", "port")))
    instants = [[event(item, second=0) for item in items]]
    for step in range(30):
        second, changes = second + rng.choice([1, 5, 40]), []
        for index in range(rng.randint(1, 3)):
            if alive and rng.random() < 0.4:
                changes += (("DELETED", each) for each in alive.pop(rng.randrange(len(alive))))
            elif rng.random() < 0.15:
                republished = dra.slices(rng.choice("abc"), rng.choice(LAYOUTS), generation=step + 2)
                changes += (("MODIFIED", each) for each in republished)
            else:
                alive.append(workload(rng, f"w{step}-{index}"))
                changes += (("ADDED", each) for each in alive[-1])
        instants.append([event(item, type_, second) for type_, item in changes])
    return [
        *instants,
        [event(each, "DELETED", second + 1) for pods in alive for each in pods] or [event(None, "TICK", second + 1)],
    ]


def workload(rng, name):
    asked, priority, kind = {"cpu": rng.choice([1, 1, 4])}, rng.choice([0, 0, 0, 5]), rng.random()
    pods = (
        gang(name, 2, asked, priority=priority)
        if rng.random() < 0.2
        else [owned(pod(name, asked, priority=priority), name)]
    )
    if kind < 0.15:
        return [changed(each, "spec.containers.0.resources.limits", asked | {GPU: 2}) for each in pods]
    shared = [f"shared-{rng.randrange(2)}"] if kind < 0.35 else []
    templates = rng.sample(list(TEMPLATES), rng.choice([0, 1]) if shared else rng.choice([1, 1, 2]))
    return [dra.with_claims(each, *shared, templates=templates) for each in pods]
