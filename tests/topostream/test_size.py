"""The fewest nodes that meet a waiting time."""

import json
from datetime import timedelta
from itertools import islice
from random import Random

import pytest

import topostream
from streams.replay.resizing.attempt import Goal, SizeAttempt, Waited
from streams.replay.resizing.search import Search
from tests.support import dra
from tests.support.command import EXAMPLES
from tests.support.command import topostream as command
from tests.support.fleets import daemon, pool, task
from tests.support.jobs import HOST, gang, gang_settings
from tests.support.logs import added, deleted, log_of, until
from tests.support.objects import GPU, json_lines, node, pod
from tests.support.teams import quota
from topostream import ClusterChange, Policy

WHOLE = {GPU: 2}
ONE_NODE = added(0, *pool("a", 1))
# Each takes a node for 100 s, and all come at once.
SIX = [each for n in range(6) for each in task(f"j{n}", 10, 100, WHOLE)] + until(1000)


@pytest.fixture
def sized(write):
    def sized(*groups, wait=0, nodes="pool=a", **options):
        return topostream.size(write(log_of(*groups)), nodes=nodes, max_wait=timedelta(seconds=wait), **options)

    return sized


def noted(result, words):
    return any(words in note for note in result.notes)


@pytest.mark.parametrize("have", [1, 9])
@pytest.mark.parametrize(("wait", "needed"), [(0, 6), (99, 6), (100, 3), (200, 2), (499, 2), (500, 1)])
def test_by_hand(sized, have, wait, needed):
    result = sized(added(0, *pool("a", have)), SIX, wait=wait)
    meets = {each.nodes: each.meets for each in result.runs}

    assert (result.nodes, result.nodes_in_log, result.unhelped) == (needed, have, ())
    assert (meets[needed], meets[needed - 1]) == (True, False)


@pytest.mark.parametrize("seed", range(4))
def test_compare_agrees_at_the_answer_and_at_every_size_below(write, seed):
    rng, wait = Random(seed), 40 * seed
    tasks = [task(f"j{n}", rng.randrange(400), rng.randrange(20, 200), {GPU: rng.choice((1, 2, 3))}) for n in range(30)]
    log = write(log_of(added(0, *pool("a", 1, gpus=4)), *tasks, until(5000)))
    result = topostream.size(log, nodes="pool=a", max_wait=timedelta(seconds=wait))
    clusters = {str(more): ClusterChange(add={"a0": more}) for more in range(1, result.nodes)}
    columns = topostream.compare(log, {"ours": Policy()}, clusters=clusters).columns
    longest = [max(each.waits.max_seconds for each in column.sizes.values()) for column in columns]

    assert [each <= wait for each in longest] == [False] * (result.nodes - 1) + [True]
    assert longest[-1] == next(each.waits.max_seconds for each in result.runs if each.nodes == result.nodes)


class TestEconomy:
    def test_a_right_floor_costs_one_whole_replay_and_one_reading(self, write):
        log, read = write(log_of(ONE_NODE, SIX)), []
        result = topostream.size(log, nodes="pool=a", max_wait=timedelta(seconds=5), on_progress=read.append)

        assert [(each.nodes, each.stopped_at) for each in result.runs] == [(5, "2026-01-01T00:01:50Z"), (6, None)]
        assert sum(read) == len(log_of(ONE_NODE, SIX))

    def test_the_floor_allows_for_daemons_and_for_other_nodes(self, sized):
        cluster = added(0, *pool("a", 1), daemon("a0", 32), *pool("b", 1))
        result = sized(cluster, *(task(f"j{n}", 1, 9, {"cpu": 32}) for n in range(7)), until(99))

        assert (result.floor, result.nodes) == (5, 5)

    def test_the_floor_leaves_out_the_pods_of_other_nodes(self, sized):
        others = (task(f"b{n}", 1, 500, WHOLE, nodeSelector={"pool": "b"}) for n in range(4))
        ours = (task(f"a{n}", 1, 500, WHOLE, nodeSelector={"pool": "a"}) for n in range(2))
        result = sized(added(0, *pool("a", 1), *pool("b", 9)), *others, *ours)

        assert (result.floor, result.nodes) == (2, 2)


class TestPodsThatNoNumberHelps:
    @pytest.mark.parametrize(
        ("stuck", "why"),
        [
            (pod("stuck", {GPU: 3}), "nvidia.com/gpu"),
            (pod("stuck", nodeSelector={"pool": "typo"}), "node selector"),
            (pod("stuck", {GPU: 1}, gang_settings(2, name="half")), "gang"),
        ],
    )
    @pytest.mark.parametrize("packing", ["fragmentation", "spread"])
    def test_they_are_named_and_the_rest_are_sized(self, sized, stuck, why, packing):
        result = sized(ONE_NODE, SIX, added(1, stuck), wait=100, policy=Policy(packing=packing))
        (found,) = result.unhelped

        assert (result.nodes, found.pod, found.started) == (3, "default/stuck", False)
        assert why in found.message.lower()

    def test_a_size_that_failed_only_for_one_is_told_again(self, sized):
        told = []
        sized(added(0, *pool("a", 1), pod("x", WHOLE), pod("stuck", {GPU: 3})), on_run=told.append)

        assert [(each.meets, each.unhelped_count) for each in told if each.nodes == 1] == [(False, 0), (True, 1)]

    def test_a_pod_that_waits_for_its_quota_may_wait_only_so_much_longer(self, sized):
        limited = (task(f"q{n}", 0, 300, WHOLE, namespace="team") for n in range(2))
        later = task("later", 299, 200, WHOLE)
        result = sized(ONE_NODE, added(0, quota("team", 0, 2)), *limited, later, until(2000), wait=50)

        assert (result.nodes, [(each.pod, each.wait_seconds) for each in result.unhelped]) == (2, [("team/q1", 300)])

    def test_a_gang_that_needs_many_nodes_is_not_one(self, sized):
        """Counting cannot tell that each member needs a node, so several sizes have all their nodes unused."""
        result = sized(ONE_NODE, added(1, *gang("g", 9, {"cpu": 33})), until(99))

        assert (result.floor, result.nodes, result.unhelped) == (5, 9, ())

    def test_nor_is_a_pod_that_needs_one_certain_node(self, sized):
        result = sized(added(0, *pool("a", 5)), task("x", 1, 9, nodeSelector={HOST: "a3"}), until(99))

        assert (result.nodes, result.unhelped) == (4, ())

    def test_nor_one_that_gets_its_room_elsewhere_once_others_have_these_nodes(self, sized):
        cluster = added(0, *pool("a", 1, gpus=0), *pool("b", 1))
        plain = (task(f"c{n}", 1, 500, {"cpu": 64}) for n in range(3))
        result = sized(cluster, *plain, task("x", 2, 9, {GPU: 1, "cpu": 1}))

        assert (result.nodes, result.unhelped) == (3, ())

    def test_a_queue_for_other_nodes_is_left_out(self, sized):
        others = (task(f"b{n}", 1, 200, WHOLE, nodeSelector={"pool": "b"}) for n in range(3))
        result = sized(ONE_NODE, added(0, *pool("b", 1)), SIX, *others, wait=100)

        assert (result.nodes, result.unhelped_count, noted(result, "cannot run on these nodes")) == (3, 2, True)


class TestWhichNodes:
    def test_unlike_nodes_are_told_of_and_the_largest_are_taken(self, sized):
        result = sized(added(0, *pool("a", 3), *pool("a", 1, gpus=4, first=3)), SIX)

        assert (result.nodes, result.like, noted(result, "unlike nodes: 1 like a3, 3 like a0")) == (5, "a3", True)

    def test_a_little_less_memory_is_no_other_kind(self, sized):
        assert not noted(sized(added(0, *pool("a", 1), *pool("a", 1, first=1, memory="510Gi")), SIX), "unlike")

    def test_nodes_that_come_and_go_or_are_cordoned_do_not_count(self, sized):
        early, cordoned, late = (
            *pool("a", 1),
            node("a1", labels={"pool": "a"}, room=WHOLE, unschedulable=True),
            *pool("a", 1, first=2),
        )
        result = sized(added(0, early, cordoned), deleted(5, early), SIX, added(500, late))

        assert (result.nodes, noted(result, "3 of the matching nodes")) == (6, True)

    def test_none_may_be_needed(self, sized):
        assert sized(ONE_NODE, added(0, *pool("b", 6)), SIX).nodes == 0

    def test_with_resource_claims(self, sized):
        pods = [each for n in range(5) for each in dra.claiming(f"x{n}", dra.gpus(1))]

        assert sized(added(0, *dra.CLASSES, *dra.dra_server("a", "ggn", labels={"pool": "a"}), *pods)).nodes == 3


class TestTheEndOfTheLog:
    def test_all_pods_of_a_dump_must_fit_and_the_emptiest_nodes_go(self, write):
        bound = [pod(f"x{n}", {GPU: 1}, nodeName=on) for n, on in enumerate(("a0", "a2", "a3", "a3"))]
        log = write(json_lines(*pool("a", 5), *bound, pod("pending", {GPU: 1})))

        assert topostream.size(log, nodes="pool=a", max_wait="1h").nodes == 3

    @pytest.mark.parametrize(("runs_for", "wait", "note"), [(None, 50, "No pod ends"), (95, 100, "lasts only")])
    def test_a_log_that_cannot_show_a_long_wait_needs_every_pod_started(self, sized, runs_for, wait, note):
        result = sized(ONE_NODE, task("x", 0, runs_for, WHOLE), task("y", 99, None, WHOLE), task("z", 99), wait=wait)

        assert (result.nodes, noted(result, note)) == (3 if runs_for is None else 2, True)

    def test_otherwise_a_last_short_wait_is_only_told_of(self, sized):
        result = sized(ONE_NODE, task("x", 0, 9), task("y", 90, None, WHOLE), task("z", 90), until(99), wait=50)

        assert (result.nodes, noted(result, "ends with 1 pod waiting")) == (1, True)


@pytest.mark.parametrize("floor", [0, 3, 17, 40])
@pytest.mark.parametrize("failing", [range(20), [*range(18), 19], [*range(20), 22], range(0)])
def test_the_search_ends_on_a_size_that_passes_above_sizes_that_fail(floor, failing):
    asked, guessed = [], []

    def replay(probe, likely):
        asked.append(probe)
        guessed.append(list(islice(likely, 2)))
        return SizeAttempt({"x": Waited("x", 9, True, False, "")} if probe.size in failing else {}, [], None, False, 0)

    search = Search(Goal(0, False), replay, lambda _: floor, set(), lambda _: None)
    found = search.fewest(1000)

    assert found == next(size for size in range(99) if size not in failing)
    assert len(search.attempts) < 16
    assert all(probe in guesses for probe, guesses in zip(asked[1:], guessed, strict=False))


def test_the_search_gives_up_at_the_limit():
    late = SizeAttempt({"x": Waited("x", 9, True, False, "")}, [], 5, False, 0)

    assert Search(Goal(0, False), lambda *_: late, lambda _: 0, set(), lambda _: None).fewest(100) is None


def test_the_command_its_progress_and_its_report(tmp_path):
    report = tmp_path / "report.html"
    flags = "--nodes", "pool=a", "--max-wait", "2m", "--policy", "binpack", "--json", "--report", report
    output = command("size", "-", *flags, input=log_of(ONE_NODE, SIX))
    result = json.loads(output.stdout)
    longest = {each["nodes"]: each["waits"]["max_seconds"] for each in result["runs"]}

    assert (output.returncode, result["nodes"], "3 nodes: enough" in output.stderr) == (0, 3, True)
    assert longest == {0: 990, 1: 500, 2: 200, 3: 100, 4: 100, 5: 100}
    assert report.read_text().count("<circle") == 5 * len(longest)


@pytest.mark.parametrize(
    ("nodes", "wait", "message"),
    [("pool=b", "1h", "no node matches 'pool=b'"), (HOST, "10", "--max-wait must be a duration with a unit")],
)
def test_bad_arguments(nodes, wait, message):
    result = command("size", EXAMPLES / "node.yaml", "--nodes", nodes, "--max-wait", wait)

    assert (result.returncode, message in result.stderr) == (2, True)


@pytest.mark.parametrize("wait", [60, "soon", timedelta(seconds=-1)])
def test_a_bad_wait_in_python(wait):
    with pytest.raises(ValueError, match="max_wait must"):
        topostream.size(EXAMPLES / "node.yaml", nodes=HOST, max_wait=wait)


class TestNodesThatDiffer:
    @pytest.mark.parametrize(("pods", "needed"), [(1, 1), (3, 4)])
    def test_a_node_set_aside_by_a_taint_is_not_copied_and_goes_first(self, sized, pods, needed):
        aside = node("a", labels={"pool": "a"}, room=WHOLE, taints=[{"key": "repair", "effect": "NoSchedule"}])
        plain = node("b", labels={"pool": "a"}, room=WHOLE)
        result = sized(added(0, aside, plain, *(pod(f"p{n}", WHOLE) for n in range(pods))))

        assert (result.nodes, result.like, result.unhelped) == (needed, "b", ())
        assert noted(result, "The taints of a differ")

    def test_pods_that_need_the_labels_of_another_matching_node_get_a_note(self, sized):
        nodes = (node(name, labels={"pool": "a", "zone": name}, room=WHOLE) for name in "ab")
        result = sized(added(0, *nodes, *(pod(f"p{n}", WHOLE, nodeSelector={"zone": "b"}) for n in range(2))))

        assert result.unhelped_count == 1
        assert noted(result, "other matching nodes differ in zone.")

    def test_bound_pods_that_cost_a_node_point_to_afresh(self, write):
        nodes = (node(name, labels={"pool": "a"}, room=WHOLE) for name in "ab")
        dump = write(json_lines(*nodes, *(pod(name, {GPU: 1}, nodeName=name) for name in "ab"), pod("big", WHOLE)))
        kept, anew = (topostream.size(dump, nodes="pool=a", max_wait="1m", afresh=each) for each in (False, True))

        assert (kept.nodes, noted(kept, "--afresh")) == (3, True)
        assert (anew.nodes, noted(anew, "--afresh")) == (2, False)


def test_a_claim_that_the_log_never_allocated_stays_until_its_delayed_pod_ends(sized):
    cluster = added(0, dra.gpu_class(), *dra.dra_server("a", "gg", labels={"pool": "a"}))
    items = [each for n in range(3) for each in dra.claiming(f"p{n}", dra.gpus(2))]
    result = sized(cluster, added(10, *items), deleted(110, *items), until(1000), wait=200)

    assert (result.nodes, result.runs[-1].waits.max_seconds) == (1, 200)
