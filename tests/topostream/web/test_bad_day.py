"""The page hides nothing that is wrong, says nothing that is not so, and keeps its view in the address."""

import re

import pytest
from playwright.sync_api import expect

import topostream
from tests.support import bad_day
from tests.support.browser import ask, opened, served, visit
from tests.support.logs import stamp


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad-day")
    (log := folder / "log.jsonl").write_text(bad_day.LOG)
    (policy := folder / "policy.yaml").write_text(bad_day.POLICY)
    return log, policy


@pytest.fixture(scope="module")
def url(files):
    with served(files[0].parent, files[0], "--policy", files[1]) as address:
        yield address


def card(page, name):
    return page.get_by_role("article", name=name, exact=True)


def test_all_that_the_audit_lists_is_one_click_from_the_overview(page, files):
    audit, panel = topostream.audit(files[0], policy=files[1]), page.locator("#panel")
    assert {each.kind for each in audit.findings} == {"double-grant", "misaligned", "stranded", "failed-gpu"}

    page.locator("#figures").get_by_role("button", name="findings").click()

    for finding in audit.findings:
        expect(panel).to_contain_text(finding.message)
    expect(panel.locator("li", has_text="default/late, default/owner")).to_contain_text("in the input's own bindings")
    expect(panel).to_contain_text("There is no Node nowhere, so nothing can be checked for default/orphan.")
    expect(panel).to_contain_text("Which pod has which device, on 1 GPU node with no Device object.")
    expect(panel).to_contain_text("Pods on unknown nodes: 1 finding")
    panel.get_by_text("1 problem in the input").click()
    expect(panel.get_by_text(str(audit.problems[0]))).to_be_visible()

    panel.get_by_role("button", name="show that moment").click()
    expect(page.locator("#clock")).to_have_value(stamp(10))
    expect(page.locator(".node.sought").get_by_role("img", name="GPU 0")).to_contain_text("!")


def test_findings_are_those_of_the_time_shown(url):
    def thefts(second):
        return [each["until"] for each in ask(url, "findings", at=stamp(second), q="thief")["findings"]]

    assert [thefts(second) for second in (5, 15, 25)] == [[], [None], [stamp(20)]]


def test_a_card_has_every_finding(page):
    page.get_by_role("radio", name="With findings").check()
    expect(page.locator(".node h3")).to_have_text(["crowded", "lost", "plain", "vf"])

    expect(card(page, "crowded").locator(".finding").first).to_contain_text("Failed GPU")
    card(page, "crowded").get_by_text("6 more findings").click()
    expect(card(page, "crowded").locator(".finding:visible")).to_have_count(9)
    expect(card(page, "lost")).to_contain_text(re.compile("GPUs unknown.*Device deleted"))
    expect(card(page, "plain")).to_contain_text("Stranded")
    expect(card(page, "plain").get_by_role("img")).to_have_accessible_name(re.compile("^1 of 4 GPUs in use"))
    expect(card(page, "vf").get_by_role("img", name="NIC 0")).to_contain_text("!")
    expect(card(page, "vf").locator(".finding.past")).to_contain_text("Granted twice, until 2026-01-01 00:00:20 UTC")


def test_a_device_is_found_by_its_id_or_address_and_shows_its_holders(page):
    expect(card(page, "crowded").locator(".crowded")).to_have_text("GPU 8: I 25% J 25% K 25%")
    card(page, "crowded").get_by_text("Devices, with their holders").click()
    expect(card(page, "crowded").get_by_role("row", name="GPU 8")).to_contain_text("default/part-2 (25%)")

    for typed, found in (("gpu-7F3A", "GPU 8 (GPU-7f3a9c)"), ("3b:00.0", "GPU 8 (0000:3B:00.0)"), ("07:00.2", "NIC 7")):
        page.fill("#search", typed)
        expect(page.locator(".match")).to_contain_text(found)
        expect(page.locator(".node h3")).to_have_text(["crowded"])


def test_a_search_that_finds_nothing_does_not_say_that_there_is_nothing(page):
    for tab, noun in (
        ("decisions", "decision"),
        ("findings", "finding"),
        ("teams", "team"),
        ("waiting", "waiting pod"),
    ):
        visit(page, f"tab={tab}&q=zzz")
        expect(page.locator("#panel")).to_contain_text(f"No {noun} matches “zzz”.")

    page.get_by_role("button", name="Clear the search").click()
    expect(page.locator("#panel li")).to_have_count(2)


def test_a_gang_is_shown_whole_with_the_member_that_blocks_it(page):
    page.fill("#search", "launcher")
    expect(page.locator("#panel li")).to_contain_text(["2 pods of 16 GPUs; 1 pod of cpu 1Blocked by default/mpi-0"])

    visit(page, "pod=default/mpi-a-launcher")

    expect(page.locator(".members li li")).to_have_text(
        ["default/mpi-0 blocks it", "default/mpi-1", "default/mpi-a-launcher"]
    )
    expect(page.get_by_role("heading", name="What would let it start (any one)")).to_be_visible()
    expect(page.locator(".remedies li").last).to_contain_text("room for the gang: 2 pods of 16 GPUs; 1 pod of cpu 1.")
    expect(page.locator("#explanation")).to_contain_text("crowded has 10 GPUs in all, of the 16 needed")


def test_a_mistyped_pool_is_told_of_the_pools(page):
    expect(card(page, "red")).to_contain_text("pool red")
    expect(page.locator("#panel .badge.bad")).to_have_text("pool rde has no nodes")

    page.locator("#panel").get_by_role("button", name="default/typo").click()

    expect(page.locator(".remedies li")).to_have_text(
        [
            "Set pool in its nodeSelector to a pool that has nodes: red, default.",
            "Add a node with the label pool=rde, if the pool rde is meant.",
        ]
    )


def test_a_pool_is_found_only_by_its_whole_name(url):
    def found(search):
        return ask(url, "nodes", q=search)["overview"]["names"], ask(url, "waiting", q=search)["total"]

    assert [found(f"pool={name}") for name in ("red", "rde", "r")] == [(["red"], 0), ([], 1), ([], 0)]


def test_the_map_in_an_audits_report_has_all_its_findings(browser, files, tmp_path):
    topostream.audit(files[0], policy=files[1], report=tmp_path / "report.html")

    with opened(browser, (tmp_path / "report.html").as_uri()) as page:
        page.get_by_role("radio", name="With findings").check()
        expect(page.locator(".node h3")).to_have_text(["crowded", "lost", "plain", "red", "vf"])
        expect(card(page, "plain")).to_contain_text("Stranded")
        expect(card(page, "vf").locator(".finding.past")).to_contain_text("Granted twice, until")
        page.fill("#search", "pool=re")
        expect(page.locator(".node")).to_have_count(0)


def test_each_pod_has_its_own_stage(page):
    expect(card(page, "vf").locator("li", has_text="default/leaver").locator(".badge")).to_have_text("terminating")
    stages = {"owner": "bound", "small": "placed by the replay", "leaver": "terminating", "thief": "ended"}
    for name, stage in stages.items():
        visit(page, f"pod=default/{name}")
        expect(page.locator("#explanation h3").first).to_have_text(f"default/{name} {stage}")

    visit(page, f"pod=default/small&at={stamp(0)}")
    expect(page.locator("#explanation")).to_contain_text(
        "default/small is first seen later, at 2026-01-01 00:01:20 UTC"
    )


def test_back_returns_step_by_step_and_a_link_keeps_the_view(page):
    page.locator("#search").press_sequentially("crow")
    page.get_by_label("In trouble", exact=True).check()
    expect(page.locator(".node h3")).to_have_text(["crowded"])
    page.locator("canvas").click(position={"x": 3, "y": 7})
    card(page, "crowded").get_by_role("button", name="default/apart-0").click()

    page.reload()
    expect(page.locator(".node.sought h3")).to_have_text("crowded")
    expect(page.get_by_label("In trouble", exact=True)).to_be_checked()
    expect(page.locator("#explanation")).to_contain_text("default/apart-0")

    fragments = []
    for _ in range(4):
        page.go_back()
        fragments.append(page.url.partition("#")[2])
    assert fragments == ["q=crow&show=trouble&node=crowded", "q=crow&show=trouble", "q=crow", ""]
    expect(page.locator(".node")).to_have_count(5)
    expect(page.locator("#search")).to_have_value("")


def test_times(page):
    clock = page.locator("#clock")
    expect(page.locator("#axis")).to_contain_text(re.compile("^2026-01-01 00:00 UTC.*2026-01-02.*2026-01-03"))

    visit(page, "tab=decisions&at=noon&from=999")
    page.reload()
    expect(clock).to_have_attribute("aria-invalid", "true")
    expect(clock).to_have_value("noon")
    expect(page.locator(".node")).to_have_count(5)
    expect(page.locator("#panel time").first).to_have_text("2026-01-01 00:01:20 UTC")

    times = {
        "21:30": "2026-01-03T21:30:00Z",
        "2026-01-02 9:05": "2026-01-02T09:05:00Z",
        "21:30:15": "2026-01-02T21:30:15Z",
        "2026-01-02T01:00:00+02:00": "2026-01-01T23:00:00Z",
    }
    for typed, meant in times.items():
        clock.fill(typed)
        clock.press("Enter")
        expect(clock).to_have_value(meant)
    expect(clock).to_have_attribute("aria-invalid", "false")

    clock.fill("2030-01-01")
    clock.press("Enter")
    expect(page.locator("#clock-hint")).to_contain_text("The log ends here")

    clock.fill("2026-02-30")
    clock.press("Enter")
    expect(clock).to_have_attribute("aria-invalid", "true")


def test_nothing_overflows_a_phone(browser, url):
    with opened(browser, url, viewport={"width": 380, "height": 700}) as page:
        for view in ("tab=findings", "pod=default/mpi-0", "tab=plan"):
            visit(page, view)

            assert page.evaluate("document.documentElement.scrollWidth") <= 380
