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


def gang_instants(seed, length=70):
    """Most of what waits here is gangs, and many of a team are alike."""
    random, living = Random(seed), []
    quotas = [quota("org", random.choice([None, 8, 16]), random.choice([24, 40, 99]))]
    for team in "abcd":
        least, most = random.choice([0, 2, 8, 12]), random.choice([16, 24, 99, 99])
        parent = "org" if team in "ab" and seed % 2 else None
        quotas.append(quota(team, least, most, parent=parent, lends=random.random() < 0.93))
    yield [event(each, "ADDED", 0) for each in (*gpu_nodes(6), *quotas)]
    priorities = random.choice([[0], [0], [0, 0, 5], [0, 3, 5]])
    for number in range(1, length):
        events = []
        for index in range(random.choice([1, 1, 2])):
            if number > 12 and random.random() < 0.45 and living:
                ending = living.pop(random.randrange(min(len(living), 14)))
                events += (event(each, "DELETED", 20 * number) for each in ending)
                continue
            options = {"priority": random.choice(priorities)}
            options |= {} if seed % 3 else {"activeDeadlineSeconds": random.choice([300, 900, 3000])}
            team = random.choice("abcd")
            if number > 8 and random.random() < 0.55:
                living.append(gang_of(team, f"g{number}-{index}", *random.choice([(2, 8), (2, 8), (3, 4)]), **options))
            else:
                living.append([job(team, f"p{number}-{index}", random.choice([1, 2, 4, 4]), kind="Job", **options)])
            events += (event(each, "ADDED", 20 * number) for each in living[-1])
        yield events
