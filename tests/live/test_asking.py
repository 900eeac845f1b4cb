"""explain, audit, compare and the page, on a running pipeline."""

import json

from playwright.sync_api import expect

from tests.support.browser import ask, chromium, fetch, opened
from tests.support.cluster_state import bound
from tests.support.objects import GPU, pod, running, server
from tests.support.servers.processes import eventually
from tests.support.submissions import new_job


def answer(stack, *arguments, status=0):
    result = stack.command(*arguments, "--json")
    assert (result.returncode, result.stderr) == (status, "")
    return json.loads(result.stdout)


def test_the_commands_and_the_routes(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"), *server("b", "g"), pod("x", {GPU: 1}))
    worker = stack.run(kubeconfig)
    assert bound(kube, "x") == "b gpu 0"
    kube.create(running("squatter", "a", gpus=[0]), pod("theirs", schedulerName="volcano"))
    eventually(lambda: worker.metrics().get("gpus_allocated") == 2, "the squatter to count")
    kube.create(pod("big", {GPU: 2}))
    stack.decides("big waits: too few free gpu devices, too few installed gpu devices")
    decisions = stack.decisions()

    waiting, placed = (answer(stack, "explain", name) for name in ("default/big", "x"))
    assert (waiting["message"], waiting["rejections"]) == (decisions[-1].message, decisions[-1].rejections)
    assert waiting["remedies"][0]["pods"] == ["default/squatter"]
    choice = placed["placement"]
    assert (choice["decision"], choice["decided_by"], choice["runner_up"]["node"]) == (decisions[0].id, "packing", "a")
    assert answer(stack, "explain", "x", "--at", decisions[0].time)["placement"] == choice
    assert ask(worker.page, "explain", pod="big")["remedies"] == waiting["remedies"]
    assert [(each["pod"], each["status"]) for each in ask(worker.page, "waiting")["pods"]] == [
        ("default/big", "waiting"),
        ("default/theirs", "not-ours"),
    ]
    assert "schedulerName: topostream" in answer(stack, "explain", "theirs")["remedies"][0]["message"]
    assert answer(stack, "audit")["faults"] == 0
    (manifest := stack.folder / "job.json").write_text(json.dumps(new_job("more", parallelism=2)))
    fits, waits = answer(stack, "replay", "--submit", manifest)["pods"]
    assert (fits["node"], fits["devices"]["gpu"][0]["minor"], waits["estimate"]["place"]) == ("a", 1, 2)
    assert stack.decisions() == decisions

    kube.create(running("thief", "b", gpus=[0]))
    eventually(lambda: ask(worker.page, "summary")["nodes_in_trouble"], "the double grant to show")
    kube.delete("Pod", "x")
    stack.decides("x leaves b: deleted")
    finding = answer(stack, "audit", "--since", "1h", status=1)["findings"][0]
    assert (finding["kind"], finding["pods"]) == ("double-grant", ["default/thief", "default/x"])
    assert answer(stack, "explain", "x")["ended"] == finding["until"]
    columns = answer(stack, "compare", "--policy=spread")["columns"]
    assert [(each["name"], each["sizes"]["1 GPU"]["pods"]) for each in columns] == [("recorded", 1), ("spread", 1)]
    sizing = json.loads(stack.command("size", "--nodes=kubernetes.io/hostname", "--max-wait=1h", "--json").stdout)
    assert (sizing["nodes_in_log"], sizing["like"], sizing["nodes"]) == (2, "a", 3)
    assert stack.command("explain", "nobody").returncode == 2


def test_the_page_follows_the_cluster_and_says_when_its_server_has_gone(stack, kube, kubeconfig):
    kube.create(*server("a", "gg"))
    stack.spawn("run", "--kubeconfig", kubeconfig, "--page", "off").ready()
    viewer = stack.spawn("serve", "--listen", "0")

    with chromium() as browser, opened(browser, viewer.page) as page:
        expect(page.locator("#source")).to_contain_text("Live")
        kube.create(pod("x", {GPU: 1}))
        expect(page.get_by_role("img", name="GPU 0: default/x (100%)")).to_be_visible()
        kube.create(pod("big", {GPU: 2}))
        page.locator("#panel").get_by_role("button", name="default/big").click()
        expect(page.locator("#explanation")).to_contain_text("End default/x")

        kube.delete("Pod", "x")
        expect(page.locator("#explanation h3").first).to_have_text("default/big bound")
        page.keyboard.press("Escape")
        page.click("#tab-decisions")
        expect(page.locator("#panel .badge")).to_contain_text(["reserve", "unreserve", "unschedulable", "reserve"])

        assert viewer.terminate() == 0
        expect(page.get_by_role("alert")).to_contain_text("server does not answer")


def test_a_prefix_that_nothing_has_run_under(stack):
    for arguments in (["explain", "x"], ["audit"], ["compare"]):
        result = stack.command(*arguments)

        assert (result.returncode, stack.prefix in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_the_page_of_a_worker_with_no_broker_says_so(stack):
    worker = stack.spawn("run", "--simulate", "examples/node.yaml", TOPOSTREAM_KAFKA="127.0.0.1:1")

    assert fetch(worker.page)[0] == 200
    assert "127.0.0.1:1" in ask(worker.page, "summary", 503)["error"]
