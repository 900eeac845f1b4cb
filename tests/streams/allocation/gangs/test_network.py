"""Gangs that are gathered in the network."""

import pytest

from tests.support.jobs import BLOCK, GANG, SPINE, fabric, gang, gathered, network, successor
from tests.support.objects import PERCENT, changed, device, node, running, server
from tests.support.scenario import Cluster, placed

PREFER = gathered(BLOCK, "PreferGather")


def nodes_of(lines):
    """In the order of the ranks."""
    found = placed(lines)
    return "".join(found[name] for name in sorted(found, key=lambda name: int(name.rpartition("-")[2])))


@pytest.mark.parametrize(("size", "nodes"), [(2, "ij"), (3, "efg"), (4, "abcd")])
def test_it_takes_the_smallest_block_that_holds_it(size, nodes):
    assert nodes_of(Cluster(*fabric("abcd efg | ij k"), *gang("job", size, settings=gathered())).opening) == nodes


def test_one_node_is_tighter_than_any_block():
    cluster = Cluster(*fabric("ab cd", "gg"), running("r", "a", gpus=[0]), running("s", "b", gpus=[0]))

    assert nodes_of(cluster.add(*gang("job", 2, settings=gathered()))) == "cc"


def test_must_gather_waits_and_names_the_roomiest_block():
    cluster = Cluster(*fabric("abc de"), blocker := running("r", "a", gpus=[0]), *gang("job", 3, settings=gathered()))

    assert "gang not gathered within one BlockLayer" in cluster.last.rejections
    assert "needs room for 3 in one BlockLayer, and the roomiest, abc, takes at most 2" in cluster.last.message
    assert nodes_of(cluster.delete(blocker)) == "abc"


@pytest.mark.parametrize(("size", "nodes"), [(3, "efg"), (5, "abcde")])
def test_prefer_gather_widens_one_layer_at_a_time(size, nodes):
    assert nodes_of(Cluster(*fabric("ab cd | ef g"), *gang("job", size, settings=PREFER)).opening) == nodes


def test_the_lowest_must_gather_is_the_limit():
    rules = gathered(SPINE, "MustGather", {"layer": BLOCK, "strategy": "PreferGather"})

    assert nodes_of(Cluster(*fabric("ab c | de f"), *gang("job", 3, settings=rules)).opening) == "abc"
    assert not placed(Cluster(*fabric("ab c | de f"), *gang("job", 4, settings=rules)).opening)


def test_ranks_are_adjacent_past_nine():
    assert nodes_of(Cluster(*fabric("ad bc", "ggg"), *gang("job", 12, settings=PREFER)).opening) == "aaadddbbbccc"


def test_the_index_annotation_gives_the_rank():
    members = gang("job", 4, settings=PREFER)
    for member, index in zip(members, "0213", strict=True):
        member["metadata"]["annotations"][GANG + "network-topology-index"] = index

    assert nodes_of(Cluster(*fabric("ab", "gg"), *members).opening) == "abab"


def test_each_block_gets_a_multiple():
    pairs = gathered(BLOCK, "PreferGather", podCountMultiple=2)

    assert nodes_of(Cluster(*fabric("abc def"), *gang("job", 4, settings=pairs)).opening) == "abde"
    assert not placed(Cluster(*fabric("abc def"), *gang("job", 6, settings=pairs)).opening)


def test_a_size_that_is_no_multiple_is_named():
    cluster = Cluster(*fabric("abcd"), *gang("job", 3, settings=gathered(podCountMultiple=2)))

    assert cluster.last.rejections == {"gang size is no multiple": 4}


def test_members_beyond_the_minimum_come_in_whole_multiples():
    cluster = Cluster(*fabric("abc"), *gang("job", 4, minimum=2, settings=gathered(podCountMultiple=2)))

    assert nodes_of(cluster.opening) == "ab"
    assert nodes_of(cluster.add(node("d", labels={"spine": "s0", "block": "abc"}), device("d", "g"))) == "cd"


def test_a_launcher_without_gpus_joins_its_workers():
    *workers, launcher = gang("job", 3, settings=gathered(podCountMultiple=2))
    launcher = changed(launcher, "spec.containers.0.resources", {})

    assert set(placed(Cluster(*fabric("a | bc"), launcher, *workers).opening).values()) == {"b", "c"}


def test_shares_of_a_gpu_count_against_a_block():
    cluster = Cluster(*fabric("ab cde"), running("r", "a", gpus=[0], share=10))

    assert nodes_of(cluster.add(*gang("job", 2, settings=gathered()))) == "cd"
    assert nodes_of(cluster.add(*gang("small", 2, {PERCENT: 45}, settings=gathered()))) == "aa"


def test_a_replacement_stays_in_its_gangs_block():
    members = gang("job", 2, settings=gathered())
    cluster = Cluster(*fabric("ab cde"), *members)
    cluster.instant(("DELETED", node("b")), ("DELETED", members[1]))

    assert cluster.add(successor(members[1])) == [
        "job-1 waits: outside the gang's network domain, too few free gpu devices"
    ]
    assert nodes_of(cluster.add(node("z", labels={"spine": "s0", "block": "ab"}), device("z", "g"))) == "z"


def test_the_replacements_of_a_whole_multiple_go_where_it_fits():
    members = gang("job", 4, settings=gathered(BLOCK, "PreferGather", podCountMultiple=2))
    cluster = Cluster(*fabric("ab cd e fg"), *members)
    cluster.delete(node("c"), node("d"), *members[2:])

    assert nodes_of(cluster.add(*map(successor, members[2:]))) == "fg"


def test_a_tie_goes_to_the_block_with_its_peers():
    peers = gathered() | {"scheduling.koordinator.sh/network-topology-selector": "team"}
    first = gang("one", 1, settings=peers, nodeSelector={"block": "cdef"})

    assert nodes_of(Cluster(*fabric("ab cdef"), *first).add(*gang("two", 2, settings=peers))) == "de"


def test_nodes_without_the_label_are_not_one_block():
    cluster = Cluster(network(), *server("a", "g"), *server("b", "g"))

    assert not placed(cluster.add(*gang("job", 2, settings=gathered())))
    assert len(placed(cluster.add(*gang("lax", 2, settings=PREFER)))) == 2


def test_must_gather_waits_for_a_topology_that_has_its_layer():
    topology, *nodes = fabric("ab")
    cluster = Cluster(*nodes, *gang("job", 2, settings=gathered()))

    assert "the ClusterNetworkTopology default does not exist" in cluster.decisions[0].message
    assert nodes_of(cluster.add(topology)) == "ab"
