"""Markup and terminal escapes in what users name, in the terminal, the reports and the page."""

import json
import os
import pty
import subprocess
from contextlib import suppress
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, opened, served, visit
from tests.support.command import COMMAND
from tests.support.command import topostream as command
from tests.support.jobs import gang_settings
from tests.support.logs import added, log_of, until
from tests.support.objects import ALLOCATED, GPU, HINT, MODEL, changed, container, device, node, pod, running

MARKUP = "</script><!--<img src=x onerror=alert(1)>'\"[blink]{{7*7}}"
ESCAPES = "\x1b]0;title\x07\x1b[5m\x9b2J\u202e"
NASTY = MARKUP + ESCAPES
SECRET = "do-not-show-this"
NODE = f"n{NASTY}"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    devices = device(NODE, "gn | gn")
    for index, unit in enumerate(devices["spec"]["devices"]):
        unit["id"], unit["topology"]["pcieID"] = f"{index}{NASTY}", f"{index // 2}{NASTY}"
    tainted = node("t", taints=[{"key": NASTY, "value": NASTY, "effect": "NoSchedule"}], labels={MODEL: NASTY})
    leaky = container({GPU: 1}, env=[{"name": "TOKEN", "value": SECRET}], command=[SECRET])
    pods = (
        running(f"x{NASTY}", NODE, gpus=[0], nics=[1]),
        running("y", NODE, gpus=[0], namespace=f"ns{MARKUP.replace('/', '')}"),
        pod("broken", {GPU: 1}, {ALLOCATED: NASTY}, nodeName="t", schedulerName=NASTY),
        pod("placed", containers=[leaky]),
        pod("waits", {GPU: 1}, gang_settings(1, name=NASTY), nodeSelector={NASTY: NASTY}),
        pod("hinted", {GPU: 1}, {HINT: json.dumps({NASTY: NASTY})}),
    )
    path = tmp_path_factory.mktemp("text") / f"{NASTY.replace('/', '')}.jsonl"
    path.write_text(
        log_of(
            added(0, node(NODE), devices, tainted, changed(device("t"), "spec.devices.0.health", False), *pods),
            until(9),
        )
    )
    return path


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    settings = os.environ | {"TERM": "xterm-256color", "COLUMNS": "2000"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=settings):
        os.close(theirs)
        output = b""
        with suppress(OSError):  # Linux says so when the other end closes.
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    return output.decode()


@pytest.mark.parametrize(
    "arguments",
    [["explain", "waits"], ["explain", "placed"], ["explain", f"x{NASTY}"], ["explain", f"z{NASTY}"], ["audit"]],
)
def test_in_the_terminal(log, arguments):
    output = on_a_terminal(*arguments, log)

    assert "<img src=x onerror=alert(1)>" in output
    assert [each for each in ("\x1b]", "\x07", "\x1b[5m", "\x9b", "\u202e", SECRET) if each in output] == []


def test_in_the_name_of_a_policy(log, write):
    policy = write("packing: spread", f"[blink]{ESCAPES}.yaml")

    assert "[blink]\\x1b]0;title\\x07\\x1b[5m\\x9b2J\\u202e" in on_a_terminal("compare", log, "--policy", policy)


def test_json_has_it_unchanged(log):
    output = command("explain", "placed", log, "--json").stdout

    assert (output.isascii(), json.loads(output)["placement"]["node"]) == (True, NODE)


def assert_is_text(page, part):
    expect(page.locator(part).first).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert [each for each in ("\x1b", "\x9b", "\u202e") if each in page.locator("body").inner_text()] == []


@pytest.mark.parametrize("name", ["replay", "audit", "compare"])
def test_in_a_report(browser, log, tmp_path, name):
    report = tmp_path / "report.html"
    command(name, log, "--report", report)

    assert SECRET not in report.read_text()
    with opened(browser, report.as_uri()) as page:
        assert_is_text(page, ".node h3")
        expect(page.locator("header")).to_contain_text("<img src=x")


def test_in_the_page(browser, log, tmp_path):
    with served(tmp_path, log) as url, opened(browser, url) as page:
        assert_is_text(page, ".node h3")
        for tab in ("waiting", "decisions"):
            page.click(f"#tab-{tab}")
            expect(page.locator("body")).to_have_attribute("aria-busy", "false")
            expect(page.locator("#panel")).to_contain_text("<img src=x")
        for view in (
            "tab=findings",
            "tab=plan",
            f"pod={quote(NASTY)}",
            f"node={quote(NASTY)}&q={quote(NASTY)}",
            "tab=waiting",
        ):
            visit(page, view)
            assert_is_text(page, ".node h3")
        page.locator("#panel").get_by_role("button", name="default/waits").click()
        assert_is_text(page, "#explanation")
        page.locator(".node").get_by_role("button", name=f"default/x{MARKUP}").click()
        expect(page.locator("#explanation h3").first).to_contain_text(f"default/x{MARKUP}")
        page.fill("#search", MARKUP)
        page.reload()
        expect(page.locator("#search")).to_have_value(MARKUP)
        assert_is_text(page, "#explanation")


@pytest.mark.parametrize("name", ["usage", "compare"])
def test_in_the_name_of_a_team(browser, log, write, tmp_path, name):
    quotas = [{"name": NASTY, "namespaces": ["default"], "min": {"gpu": 1}, "parent": f"no{NASTY}"}]
    policy, report = write(json.dumps({"teams": {"quotas": quotas}}), "policy.json"), tmp_path / "report.html"

    output = on_a_terminal(name, log, "--policy", policy, "--report", report)

    assert "<img src=x onerror=alert(1)>" in output.rpartition("y team")[2]
    assert [each for each in ("\x1b]", "\x07", "\x1b[5m", "\x9b", "\u202e") if each in output] == []
    with opened(browser, report.as_uri()) as page:
        assert_is_text(page, "th:has-text('onerror')")
