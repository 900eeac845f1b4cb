"""Seeded logs of a small cluster whose teams borrow, meet their limits and have their quotas changed."""

from random import Random

from tests.support.objects import GPU, MODEL, event
from tests.support.teams import NON_PREEMPTIBLE, gang_of, gpu_nodes, job, quota


def _quotas(random):
    by_model = {GPU: 16, "gpu.topostream/H100": random.choice([2, 4])}
    return [
        quota("org", random.choice([None, 8]), random.choice([10, 16])),
        quota("a", random.choice([2, 4]), random.choice([6, 12]), parent="org"),
        quota("b", 4, 8, parent="org"),
        quota("c", random.choice([2, 6]), random.choice([16, by_model]), lends=random.random() < 0.5),
    ]


def _pods(random, number):
    team, options = random.choice("aabbccd"), {"priority": random.choice([0, 0, 5])}
    if random.random() < 0.15:
        return gang_of(team, f"g{number}", 2, random.choice([1, 2, 4]), **options)
    labels = NON_PREEMPTIBLE if random.random() < 0.15 else None
    return [job(team, f"p{number}", random.choice([1, 1, 2, 2, 4]), labels=labels, **options)]


def team_instants(seed, length=36):
    random, living = Random(seed), []
    nodes = *gpu_nodes(2, 4, "h", labels={MODEL: "H100"}), *gpu_nodes(2, 4, "l", labels={MODEL: "L4"})
    yield [event(each, "ADDED", 0) for each in (*nodes, *_quotas(random))]
    for number in range(1, length):
        second, chance = 15 * number, random.random()
        if chance < 0.1:
            yield [event(random.choice(_quotas(random)), "MODIFIED", second)]
        elif chance < 0.3 and living:
            yield [event(each, "DELETED", second) for each in living.pop(random.randrange(len(living)))]
        else:
            living.append(_pods(random, number))
            yield [event(each, "ADDED", second) for each in living[-1]]
