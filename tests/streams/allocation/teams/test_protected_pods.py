"""What cannot be reclaimed cannot borrow."""

import pytest

from tests.support.jobs import thing
from tests.support.scenario import Cluster
from tests.support.teams import NON_PREEMPTIBLE, gpu_nodes, jobs, quota, started

VOLCANO = {"annotations": {"volcano.sh/preemptable": "false"}}


@pytest.mark.parametrize(
    "form",
    [
        VOLCANO,
        {"labels": NON_PREEMPTIBLE},
        {"labels": {"kai.scheduler/preemptibility": "non-preemptible"}},
        {"labels": {"scheduling.koordinator.sh/disable-preemptible": "true"}},
    ],
)
def test_each_form_of_protection_is_held_to_the_min(form):
    cluster = Cluster(*gpu_nodes(2), quota("a", 8, 16), quota("b", 8, 16))

    assert started(cluster.add(*jobs("b", 2, 8, **form))) == ["b/j00"]


def test_a_pod_group_protects_its_members_until_it_is_edited():
    def group(word):
        return thing("PodGroup", "g", "scheduling.run.ai/v2alpha2", "b", spec={"minMember": 1, "preemptibility": word})

    cluster = Cluster(*gpu_nodes(2), quota("a", 8, 16), quota("b", 8, 16), group("non-preemptible"))

    assert started(cluster.add(*jobs("b", 2, 8, annotations={"pod-group-name": "g"}))) == ["b/j00"]
    assert started(cluster.modify(group("preemptible"))) == ["b/j01"]


@pytest.mark.parametrize("team", ["parent", "child"])
def test_a_parents_min_counts_too(team):
    family = quota("parent", 8, 16), quota("child", {"cpu": 10}, parent="parent")
    cluster = Cluster(*gpu_nodes(2), quota("a", 8, 16), *family)

    assert started(cluster.add(*jobs(team, 2, 8, labels=NON_PREEMPTIBLE))) == [f"{team}/j00"]


@pytest.mark.parametrize(("others_min", "count"), [(None, 2), (8, 0)])
def test_a_max_alone_keeps_them_out_only_where_a_guarantee_is_at_stake(others_min, count):
    cluster = Cluster(*gpu_nodes(2), quota("a", others_min, 16), quota("b", None, 16))

    assert len(started(cluster.add(*jobs("b", 2, 8, **VOLCANO)))) == count
