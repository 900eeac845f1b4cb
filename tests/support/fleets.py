"""Small clusters whose nodes are in pools, and jobs that run on them for a known time."""

from tests.support.logs import life
from tests.support.objects import GPU, REQUIRED, changed, node, owned, pod


def pool(name, count, gpus=2, first=0, labels=None, **room):
    """Its nodes are NAME0 and so on."""
    labels = {"pool": name} | (labels or {})
    return [node(f"{name}{first + n}", labels=labels, room={GPU: gpus} | room) for n in range(count)]


def task(name, arrives, runs_for=None, asked=None, **options):
    """For a log that records no bindings, in which a pod runs for as long as it lives."""
    item = pod(name, asked or {GPU: 1}, **options)
    item_life = life(item, arrives, None, None if runs_for is None else arrives + runs_for)
    return [changed(each, "object.metadata.annotations", item["metadata"]["annotations"]) for each in item_life]


def daemon(on, cpu, is_bound=True):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}
    spec = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}}
    return owned(pod(f"agent-{on}", {"cpu": cpu}, nodeName=on if is_bound else None, **spec), "agent", "DaemonSet")


def static_pod(name, on, cpu):
    return owned(pod(f"{name}-{on}", {"cpu": cpu}, {"kubernetes.io/config.mirror": "x"}, nodeName=on), on, "Node")
