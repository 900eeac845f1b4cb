"""Logs that strain the engine in one way each. An event is (second, type, object)."""

from random import Random

from streams.model import Policy
from streams.replay.replay import Replay
from tests.support.jobs import HOST, away_from, gang, term
from tests.support.objects import GPU, MEMORY, REQUIRED, SHARED, changed, device, node, pod, running
from tests.support.scenario import record_at
from tests.support.teams import quota

STEADY_FROM = 10  # the second at which the backlog is in place, and the events that strain it begin


def gpus(count):
    return {"cpu": 8 * count, "memory": f"{64 * count}Gi", GPU: count}


def servers(count):
    names = (f"node-{number:05}" for number in range(count))
    return [item for name in names for item in (node(name, room={"cpu": 192, "memory": "2Ti"}), device(name))]


def filling(nodes, pods_each, **options):
    """Running pods that take every GPU."""
    size = 8 // pods_each
    return [
        running(f"run-{number}-{first}", f"node-{number:05}", gpus=range(first, first + size), **options)
        for number in range(nodes)
        for first in range(0, 8, size)
    ]


def added(second, *groups):
    return [(second, "ADDED", item) for group in groups for item in group]


def preempt_burst(nodes=100, pods=250):
    """Pods of a higher priority arrive together on a full cluster."""
    yield from added(0, servers(nodes), filling(nodes, 8))
    yield from added(1, (pod(f"urgent-{number}", gpus(1), priority=100) for number in range(pods)))
    yield 100, "TICK", None


def slow_victims(nodes=100, pods=250):
    """The victims of such a burst end one at a time."""
    for number, item in enumerate(items := filling(nodes, 8)):
        item["spec"]["terminationGracePeriodSeconds"] = STEADY_FROM + number
    yield from added(0, servers(nodes), items)
    yield from added(1, (pod(f"urgent-{number}", gpus(1), priority=100) for number in range(pods)))
    yield STEADY_FROM + 8 * nodes + 1, "TICK", None


def preempt_gang(nodes=1000, members=256):
    """One gang must clear many nodes of small pods."""
    yield from added(0, servers(nodes), filling(nodes, 4))
    yield from added(1, gang("urgent", members, gpus(8), priority=100))
    yield 100, "TICK", None


def waiting_gangs(gangs=200, ends=200, nodes=200, teams=0):
    """Small pods end, one at a time, while gangs of eight whole nodes wait. Teams are guaranteed half of their use."""
    small, names = filling(nodes, 8), [f"team-{number}" for number in range(teams)] or ["default"]
    for number, item in enumerate(small):
        item["metadata"]["namespace"] = names[number % len(names)]
    yield from added(0, servers(nodes), small, (quota(name, 4 * nodes // teams, 16 * nodes) for name in names[:teams]))
    yield from added(1, *(gang(f"gang-{n}", 8, gpus(8), namespace=names[n % len(names)]) for n in range(gangs)))
    yield from _ending(small, ends)


def gangs_of_teams(gangs=200, ends=200, nodes=200):
    return waiting_gangs(gangs, ends, nodes, teams=8)


def distinct_bytes(pods=2000, ends=200, nodes=200):
    """Pods with 40% of a GPU end, while pods wait of which each asks for its own number of bytes, and for more."""
    halves = [
        running(f"run-{number}-{gpu}-{half}", f"node-{number:05}", gpus=[gpu], share=share)
        for number in range(nodes)
        for gpu in range(8)
        for half, share in enumerate((60, 40))
    ]
    yield from added(0, servers(nodes), halves)
    yield from added(1, (pod(f"wait-{each}", {SHARED: 1, MEMORY: f"{41_000 + each}Mi"}) for each in range(pods)))
    yield from _ending(halves[1::2], ends)


def distinct_selectors(pods=2000, ends=200, nodes=200):
    """Pods end, and a waiting one starts each time, while pods wait of which each has its own node affinity."""
    small = filling(nodes, 8)
    yield from added(0, servers(nodes), small)

    def off(*names):
        terms = [{"matchExpressions": [{"key": HOST, "operator": "NotIn", "values": list(names)}]}]
        return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}

    others = ((f"node-{each % nodes:05}", f"retired-{each}") for each in range(pods))
    yield from added(1, (pod(f"wait-{each}", gpus(1), affinity=off(*names)) for each, names in enumerate(others)))
    yield from _ending(small, ends)


def _ending(pods, count):
    return ((second, "DELETED", item) for second, item in enumerate(Random(1).sample(pods, count), STEADY_FROM))


def label_churn(pods=2000, changes=50, nodes=1000):
    """A label that nothing selects changes, while pods wait of which no two are alike."""
    items = servers(nodes)
    yield from added(0, items, filling(nodes, 1))
    yield from added(1, (pod(f"wait-{number}", gpus(8) | {"memory": f"{1000 + number}Mi"}) for number in range(pods)))
    for second, item in enumerate(items[: 2 * changes : 2], STEADY_FROM):
        labels = item["metadata"]["labels"] | {"nvidia.com/gfd.timestamp": str(second)}
        yield second, "MODIFIED", changed(item, "metadata.labels", labels)


def waiting_affinity(pods=2000, others=100, nodes=1000):
    """Unrelated pods come and go, while pods wait because of their anti-affinity."""
    yield from added(0, servers(nodes), filling(nodes, 2, labels={"app": "alone"})[::2])
    apart = away_from(term("alone"))
    yield from added(
        1, (pod(f"wait-{each}", gpus(1), labels={"job": f"j{each}"}, affinity=apart) for each in range(pods))
    )
    unrelated = [pod(f"web-{number}", {"cpu": 1}) for number in range(others)]
    changes = [(event_type, item) for event_type in ("ADDED", "DELETED") for item in unrelated]
    yield from ((second, *change) for second, change in enumerate(changes, STEADY_FROM))


def large_gang(members=2000):
    """One gang waits on a full cluster."""
    yield from added(0, servers(20), filling(20, 1))
    yield from added(1, gang("large", members, gpus(1)))


def stuck_hold(hours=48):
    """A gang wants every node, one pod never ends, and small jobs keep coming."""
    rng, second, events = Random(1), STEADY_FROM, []
    while (second := second + rng.expovariate(0.7 * 64 / 1800)) < 3600 * hours:
        item = pod(f"job-{len(events) // 2}", gpus(1))
        events += (int(second), "ADDED", item), (int(second) + 1800, "DELETED", item)
    yield from added(0, servers(8), filling(8, 8)[:1])
    yield from added(1, gang("whole", 8, gpus(8)))
    yield from sorted((event for event in events if event[0] <= 3600 * hours), key=lambda event: event[0])


def played(events, **policy):
    """Gives the engine, and the decisions."""
    replay = Replay(Policy(**policy), _refuse)
    instants = replay.run([[record_at(*event) for event in events]])
    return replay.engine, [decision for instant in instants for decision in instant.decisions]


def _refuse(problem):
    raise AssertionError(problem)
