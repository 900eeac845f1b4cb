"""The page says that it is not live, and why, while the real servers are stopped or frozen."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.browser import ask, chromium, opened, visit, watching
from tests.support.cluster_state import bound
from tests.support.live_teams import in_team, team
from tests.support.objects import GPU, pod, server
from tests.support.servers.processes import eventually, frozen
from tests.support.stack import Stack

# With a heartbeat each second, a state is stale after three.
QUICK = (
    *(sys.executable, "-c"),
    "from streams.steps import heartbeats; heartbeats.INTERVAL = 10**6; from topostream.cli import main; main()",
)
STALE_SECONDS = 3
SILENT = "(Nothing has come from the scheduler|No scheduler has been active)"
UNHEARD = "The scheduler is running"
PATIENCE = {"timeout": 90_000}


def says(page, cause):
    pattern = re.compile(rf"^Not live: this is the state as of \d{{4}}-\S+ \S+ UTC\. {cause}")
    expect(page.get_by_role("alert")).to_have_text(pattern, **PATIENCE)


def is_live(page):
    expect(page.locator("[data-state]")).to_have_text("Live", **PATIENCE)


@pytest.fixture
def onlooker(stack):
    """An installation with a file, which binds nothing. Beside the other, one outage serves both stores."""
    (folder := stack.folder / "onlooker").mkdir()
    with closing(Stack(None, f"{stack.prefix}-file", folder)) as installation:
        yield installation


@pytest.mark.only_on("kafka")
def test_each_outage_is_named_until_the_page_has_caught_up(stack, onlooker, kube, kubeconfig, write):
    stack.program = onlooker.program = QUICK
    kube.create(*server("a", "gg"), team("red", 1, 2), *(in_team("red", pod(name, {GPU: 1})) for name in "xy"))
    viewers = [each.spawn("serve", "--listen", "0") for each in (stack, onlooker)]

    with (
        chromium() as browser,
        opened(browser, f"{viewers[0].page}#tab=teams") as on_kafka,
        opened(browser, viewers[1].page) as on_file,
    ):
        for page in (pages := (on_kafka, on_file)):
            page.evaluate("Object.assign(TIMING, { poll: 300, start: 0 })")
            expect(page.get_by_role("alert")).to_contain_text(re.compile("no complete state to show yet.* no topic"))
        policy = write("schedulerNames: [nobody]", "policy.yaml")
        workers = stack.run(kubeconfig), onlooker.spawn("run", "--kubeconfig", kubeconfig, "--policy", policy)
        assert bound(kube, "x") != bound(kube, "y")
        for page in pages:
            expect(page.locator(".holders li")).to_have_count(2, **PATIENCE)
            is_live(page)
        expect(on_kafka.locator(".team")).to_contain_text(["2 GPUs: 1 guaranteed, 1 borrowed"])
        with ThreadPoolExecutor() as pool:  # The browser has this thread's event loop.
            pool.submit(stack.publish, "pods", b"junk", b"[]").result()
        eventually(lambda: "not a JSON object" in "".join(ask(viewers[0].page, "findings")["problems"]), "its letter")
        first = ask(viewers[0].page, "status")["as_of"]
        eventually(lambda: ask(viewers[0].page, "status")["as_of"] > first, "a heartbeat")

        with frozen(workers[0]), frozen(workers[1]):
            stale_at = time.monotonic() + STALE_SECONDS
            kube.delete("Pod", "x")
            eventually(lambda: time.monotonic() > stale_at)
            for page in pages:
                says(page, SILENT)
            state = "[byId('source').firstChild.textContent, byId('map').textContent.includes('default/x')]"
            watches = [watching(page, state) for page in pages]
        for page, seen in zip(pages, watches, strict=True):
            is_live(page)
            assert (seen()[0], ["Live", True] in seen()) == (["Not live", True], False)
        expect(on_kafka.locator(".team")).to_contain_text(["1 GPU: 1 guaranteed, 0 borrowed"])
        visit(on_kafka, "pod=default/x")
        expect(on_kafka.locator("#explanation")).to_contain_text("x has ended; its last decision was unreserve on a")

        with ThreadPoolExecutor() as pool:
            kube.stop_api_server()
            try:
                says(on_kafka, UNHEARD)
                says(on_file, f"({UNHEARD}|{SILENT})")  # With a file, every role stops once the Lease is lost.
                eventually(lambda: "the API server at" in (ask(workers[1].page, "status")["warning"] or ""))
                stack.kafka.stop()
                try:
                    says(on_kafka, r"Kafka at \S+ unreachable \((?!.*Errno)")
                    expect(on_kafka.locator(".holders")).to_contain_text("default/y")
                finally:
                    restart = pool.submit(stack.kafka.start)
            finally:
                kube.start_api_server()
        restart.result()
        kube.delete("Pod", "y")
        for page in pages:
            expect(page.locator(".holders")).to_have_count(0, **PATIENCE)
            is_live(page)

        assert [each.terminate() for each in workers] == [0, 0]
        for page in pages:
            says(page, SILENT)
        stack.spawn("explain", "y").says("warning this is the state as of")
    assert ["Traceback" in each.log for each in viewers] == [False, False]
