"""A team may have a guarantee of one model besides that of all GPUs."""

from tests.support.objects import GPU, MODEL
from tests.support.scenario import Cluster, preempted
from tests.support.teams import gpu_nodes, job, jobs, quota


def test_a_priority_takes_it_below_neither():
    both = quota("a", {GPU: 3, "gpu.topostream/A100": 1})
    cluster = Cluster(*gpu_nodes(1, 4, labels={MODEL: "A100"}), both, *jobs("a", 4))

    assert preempted(cluster.add(job("b", "two", 2, priority=9))) == []
    assert len(preempted(cluster.add(job("b", "one", 1, priority=9)))) == 1
