"""A real Chromium, and pages for it to open."""

import json
import os
import re
import urllib.error
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect, sync_playwright

from tests.support.command import COMMAND
from tests.support.servers.processes import LOOPBACK, program
from tests.support.stack import Worker, environment

_FLAGS = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"]
_PATIENCE_MS = 15_000  # only keeps a broken test from hanging


@contextmanager
def chromium():
    """While it is open, its thread cannot run another event loop."""
    path = program(os.environ.get("TOPOSTREAM_CHROMIUM", "chromium"))
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser


@contextmanager
def opened(browser, url, **options):
    """It fails if the page throws, breaks its own content policy, or asks another host for anything."""
    faults, home = [], urlsplit(url)[:2]
    with browser.new_context(**{"viewport": {"width": 1400, "height": 900}} | options) as context:
        page = context.new_page()
        page.set_default_timeout(_PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: urlsplit(request.url)[:2] != home and faults.append(request.url))
        page.goto(url)
        yield page
    assert faults == []


@contextmanager
def served(folder, *arguments, listen=0, **settings):
    """Gives the address of `topostream serve`."""
    command = [*COMMAND, "serve", *arguments, "--listen", listen, "--json"]
    server = Worker(command, folder / f"serve-{len(list(folder.iterdir()))}.log", env=environment(**settings))
    try:
        yield json.loads(server.until(lambda: re.search(r'{"url".*}', server.log), "it serves")[0])["url"]
        assert server.terminate() == 0
        assert "Traceback" not in server.log
    finally:
        server.kill()


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def visit(page, fragment):
    """Changes the view as a link would, with no new page."""
    page.evaluate("(hash) => new Promise((done) => { onhashchange = () => done(); location.hash = hash; })", fragment)
    settle(page)


def watching(page, expression):
    """Gives a function that lists each value which the JavaScript expression has had since."""
    page.evaluate(f"""() => {{
        const seen = (window.seen = new Set()), note = () => seen.add(JSON.stringify({expression}));
        new MutationObserver(note).observe(document.body, {{ subtree: true, childList: true }});
        note();
    }}""")
    return lambda: [json.loads(each) for each in page.evaluate("[...window.seen]")]


def fetch(url, method="GET", **headers):
    request = urllib.request.Request(url, headers=headers, method=method)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read()


def ask(url, route, status=200, **parameters):
    code, body = fetch(f"{url}api/{route}?{urlencode(parameters)}")
    assert code == status, body
    return json.loads(body)
