"""The binder's writes, against an API whose watch lags."""

from types import SimpleNamespace

from streams.agents import pod_writer
from streams.agents.pod_writer import PodWriter
from streams.binding.orders import read_order
from streams.binding.view import View
from tests.support.objects import GPU, changed, pod, server
from tests.support.scenario import Cluster


class Api:
    def __init__(self):
        self.bindings = []

    async def call(self, _method, path, body=None, **_):
        if path.endswith("/binding"):
            self.bindings.append((body["metadata"]["name"], body["target"]["name"]))
        return {}


def reserve(item, node):
    return read_order(Cluster(*server(node, "g"), item).last.to_json())


async def test_a_second_reserve_does_not_free_the_gpu_of_a_pod_that_was_just_bound(monkeypatch):
    """A change of pools has two engines decide about one pod."""
    monkeypatch.setattr(pod_writer, "LAG_SECONDS", 0)
    x, y = (changed(pod(name, {GPU: 1}), "metadata.resourceVersion", "1") for name in "xy")
    api, view = Api(), View()
    for item in (*server("a", "g"), *server("b", "g"), x, y):
        view.apply(item, deleted=False)
    writer = PodWriter(api, SimpleNamespace(check=lambda: None), view, SimpleNamespace(has_passed=True))

    results = [await writer.bind(reserve(*each)) for each in ((x, "a"), (x, "b"), (y, "a"))]

    assert results == [True, False, ("fence", "gpu 0 is taken")]
    assert api.bindings == [("x", "a")]
