"""The page says what the scheduler and `deschedule` would."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

import topostream
from connectors.topics.messages import STATE
from streams.inspection.all_partitions import engine_with
from streams.inspection.explainer import status_of
from streams.steps.state_mirror import StateView
from tests.support.browser import ask, opened, served, visit
from tests.support.jobs import ZONE, near, term
from tests.support.objects import GPU, asking, changed, device, json_lines, node, pod, pooled, replica, server
from tests.support.pipeline import Partitions
from tests.support.timed import timed
from topostream.inputs import Inputs
from topostream.submitting import question_of_logs, question_of_state, read_submission


def two_partitions():
    """`follower` needs `leader` in its zone, which it is, but in a partition that the follower's engine cannot see."""
    nodes = node("a", labels={ZONE: "z"}), node("b", labels={ZONE: "z", "pool": "red"}), device("a", "gg")
    partitions = Partitions(*nodes, pod("leader", {GPU: 1}, labels={"app": "leader"}))
    partitions.run()
    partitions.change("ADDED", pod("follower", nodeSelector={"pool": "red"}, affinity=near(term("leader", ZONE))))
    return partitions


def test_the_state_topic_is_explained_by_the_pods_own_partition():
    partitions, view, read = two_partitions(), StateView(), [0, 0]

    def status():
        for number, each in enumerate(partitions.pipelines):
            view.take([record._replace(partition=number) for record in each.topics[STATE][read[number] :]])
            read[number] = len(each.topics[STATE])
        view.load(view.take_rows())
        engine = engine_with(view.engines(), "uid-follower")
        return status_of(engine, engine.state.pods["uid-follower"])[:2]

    assert status() == ("waiting", partitions.decisions()[-1].message)
    partitions.change("ADDED", node("c", labels={"pool": "red"}, unschedulable=True))
    assert "cordoned on 1 node" in status()[1]


def test_so_is_a_journal_in_which_a_reserve_is_not_yet_a_binding(browser, write, tmp_path):
    partitions = two_partitions()
    message = partitions.decisions()[-1].message

    with served(tmp_path, write(partitions.journal())) as url, opened(browser, url) as page:
        expect(page.locator("#panel li")).to_contain_text([message])
        expect(page.locator(".holders .badge")).to_have_text("reserved")
        visit(page, "pod=follower")
        expect(page.locator("#explanation")).to_contain_text(f"Why{message}")
        visit(page, "pod=leader")
        expect(page.locator("#explanation h3").first).to_have_text("default/leader reserved, not bound yet")


@pytest.mark.parametrize("source", ["state", "journal"])
def test_a_what_if_is_answered_by_the_partition_that_would_get_it(write, source):
    partitions = two_partitions()
    alike = pod("alike", nodeSelector={"pool": "red"}, affinity=near(term("leader", ZONE)))

    def question(*pods):
        submission = read_submission(write(json_lines(*pods), "new.json"), "default", beside=())
        if source == "journal":
            return question_of_logs(submission, Inputs(write(partitions.journal()), None, (), True, None), None, False)
        view = StateView()
        for number, each in enumerate(partitions.pipelines):
            view.take([record._replace(partition=number) for record in each.topics[STATE]])
        view.load(view.take_rows())
        return question_of_state(submission, view, partitions.pipelines[1].now)

    (answer,) = question(alike).answer().pods
    assert (answer.status, answer.message) == ("waiting", partitions.decisions()[-1].message)
    assert question(alike).explain("leader").placement.node == "a"
    notes = [" ".join(question(*pods).answer().notes) for pods in ([alike], [alike, pod("elsewhere")])]
    assert ["several partitions" in each for each in notes] == [False, True]
    with pytest.raises(topostream.InputError, match="in the cluster already"):
        question(asking("leader", "red"))


def test_estimates_and_plans_cover_each_partition(write, tmp_path):
    """Each pool has one GPU, a pod with a time limit on it, and a pod that waits for it."""
    partitions, minutes = Partitions(*pooled("a", None, "g"), *pooled("b", "red", "g")), {None: 10, "red": 50}
    for pool, limit in minutes.items():
        first = timed(f"first-{pool}", limit=60 * limit, nodeSelector={"pool": pool} if pool else {})
        partitions.change("ADDED", first)
        partitions.bind(first)
        partitions.change("ADDED", asking(f"next-{pool}", pool))

    with served(tmp_path, write(partitions.journal())) as url:
        waiting, plan = ask(url, "waiting", estimates="true")["pods"], ask(url, "plan")

    left = {each["pod"]: (each["estimate"]["place"], round(each["estimate"]["seconds_left"] / 60)) for each in waiting}
    assert left == {f"default/next-{pool}": (1, limit) for pool, limit in minutes.items()}
    assert sorted(each["pod"] for each in plan["still_waiting"]) == sorted(left)
    assert sorted(each["node"] for each in plan["stays"]) == ["a", "b"]


def test_a_recorded_dump_is_planned_as_deschedule_plans_it(browser, write, tmp_path):
    """`web` could make room for `big` by moving to b, but for `first`, which fits only there."""
    web = changed(replica("web", "a", gpus=[0]), "status.startTime", "2020-01-01T00:00:00Z")
    first = pod("first", {GPU: 1}, nodeSelector={"kubernetes.io/hostname": "b"}, created="2020-01-01T00:00:01Z")
    big = pod("big", {GPU: 2}, created="2020-01-01T00:00:02Z")
    dump = write(json_lines(*server("a", "gg"), *server("b", "g"), web, first, big))
    young, old = topostream.deschedule(dump), topostream.deschedule(dump, at=datetime.now(UTC))
    reasons = [next(each.why for each in result.stays if each.pod == "default/web") for result in (young, old)]
    assert (old.plans, reasons[0].endswith("(minRuntime)"), reasons[1].startswith("no other node")) == ((), True, True)

    with served(tmp_path, dump, "--recorded") as url, opened(browser, f"{url}#tab=plan") as page:
        staying = page.locator("#panel li", has=page.get_by_role("button", name="default/web"))
        expect(staying).to_contain_text(reasons[0], ignore_case=True)

        page.get_by_label("Measure the pods' ages now").check()

        expect(staying).to_contain_text(reasons[1], ignore_case=True)
        expect(page.locator("#panel")).to_contain_text("It first places the pending pods that fit: 1.No moves.")
