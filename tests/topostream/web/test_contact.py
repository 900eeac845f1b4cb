"""What the page says when its own server is healthy, frozen, gone or replaced. tests/live has the other outages."""

import re
from contextlib import ExitStack

from playwright.sync_api import expect

from tests.support.browser import opened, served, watching
from tests.support.command import EXAMPLES
from tests.support.logs import added, log_of, modified
from tests.support.objects import GPU, node, pod, server
from tests.support.servers.processes import eventually, free_ports, frozen
from tests.support.stack import Stack


def test_a_simulation_is_steady_until_its_worker_is_frozen(browser, write, tmp_path):
    """Each change of a node has the connectors sync anew."""
    changes = (modified(second, node("a", labels={"turn": str(second)})) for second in range(1, 3000))
    log = write(log_of(added(0, *server("a", "g"), pod("huge", {GPU: 2})), *changes))
    stack = Stack(None, "demo", tmp_path)
    try:
        worker = stack.spawn("run", "--simulate", log, "--speed=30")
        with opened(browser, worker.page) as page:
            page.evaluate("TIMING.poll = 20")
            expect(page.locator("#source")).to_contain_text("Simulated")
            expect(page.locator("#panel")).to_contain_text("default/huge")
            seen = watching(
                page, "[byId('problem').textContent, byId('map').getBoundingClientRect().y, byId('source').textContent]"
            )
            eventually(lambda: len(seen()) > 10, "the clock to move")
            assert {(problem, top) for problem, top, _ in seen()} == {("", seen()[0][1])}

            page.evaluate("TIMING.status = 500")
            with frozen(worker):
                expect(page.get_by_role("alert")).to_have_text(
                    re.compile(
                        r"^Not live: this is the state as of 2026-01-01 \S+ UTC. The page's server does not answer"
                    )
                )
                assert page.evaluate("byId('map').getBoundingClientRect().y") == seen()[0][1]
                page.click("#tab-decisions")
                expect(page.locator("#panel")).to_have_text("This cannot be shown just now.")
                expect(page.locator(".node h3")).to_have_text("a")
                page.fill("#search", "huge")
                expect(page.locator(".node")).to_be_hidden()
                page.evaluate("TIMING.status = 8000")

            expect(page.locator("#panel")).to_contain_text("unschedulable")
            expect(page.locator("#source")).to_contain_text("Simulated")
    finally:
        stack.close()


def test_an_open_page_follows_a_new_server_with_another_file(browser, tmp_path):
    (port,) = free_ports(1)
    with ExitStack() as first:
        url = first.enter_context(served(tmp_path, EXAMPLES / "day.jsonl", listen=port))
        with opened(browser, url) as page:
            expect(page.locator(".node")).to_have_count(4)
            first.close()
            expect(page.get_by_role("alert")).to_contain_text("does not answer. This is the last that it showed.")

            with served(tmp_path, EXAMPLES / "fragmented.yaml", "--at=2026-01-02T00:00:00Z", listen=port):
                expect(page.locator("#source")).to_contain_text("fragmented.yaml")
                expect(page.locator(".node")).to_have_count(2)
                expect(page.locator("#clock")).to_have_value("2026-01-02T00:00:00Z")
