"""The page and the reports, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

import topostream
from tests.support import dra, morning
from tests.support.browser import ask, opened, served, settle, visit
from tests.support.command import EXAMPLES
from tests.support.command import topostream as command
from tests.support.logs import added, deleted, log_of, stamp, until
from tests.support.objects import json_lines, node, pod, pooled, running, server
from tests.support.teams import gpu_nodes, job, jobs, quota


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    (log := tmp_path_factory.mktemp("page") / "morning.jsonl").write_text(morning.LOG)
    with served(log.parent, log) as address:
        yield address


def focused(page):
    return page.locator(":focus")


def tab_to(page, text):
    for _ in range(40):
        page.keyboard.press("Tab")
        if focused(page).count() and text in (focused(page).get_attribute("id"), focused(page).inner_text()):
            return
    pytest.fail(f"Tab does not reach {text}")


def test_the_map_says_in_words_and_signs_what_it_says_in_colour(page):
    group = page.get_by_role("article", name="a", exact=True).get_by_role("group", name="PCIe group pci-1-0")

    assert [each.get_attribute("aria-label") for each in group.get_by_role("img").all()] == [
        f"{device}: ml/big (100%)" for device in ("GPU 2", "GPU 3", "NIC 2", "NIC 3")
    ]
    expect(group.get_by_role("img").first).to_contain_text("A")
    expect(page.locator(".node .holders li")).to_have_text(re.compile("^Aml/big4 GPUs, pcie"))
    expect(page.get_by_role("img", name="GPU 1, failed: free")).to_contain_text("✕")
    expect(page.locator("#figures")).to_contain_text("1 waiting")


def test_from_a_waiting_pod_to_its_nearest_miss_by_keyboard(page):
    tab_to(page, "ml/huge")
    page.keyboard.press("Enter")
    expect(page.locator("#explanation")).to_contain_text("a has 4 GPUs in all, of the 8 needed")
    expect(page.locator("#explanation")).to_contain_text("Add a node for 8 GPUs")

    page.keyboard.press("Escape")
    expect(focused(page)).to_have_text("ml/huge")

    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#panel li").first).to_contain_text("unschedulable")
    expect(focused(page)).to_have_attribute("aria-selected", "true")


def test_search(page):
    page.keyboard.press("/")
    page.keyboard.type("rack=r7")
    expect(page.locator(".node h3")).to_have_text(["b"])

    page.fill("#search", "ml/big")
    expect(page.locator(".node h3")).to_have_text(["a"])
    expect(page.locator("#panel")).to_contain_text(
        "No waiting pod matches “ml/big”. Without the search, this list has 1 pod."
    )

    page.locator(".node").get_by_role("button", name="ml/big").click()
    expect(page.locator("#explanation")).to_contain_text("No other node could take it.")


def test_the_slider_goes_back_in_time_and_the_address_keeps_the_view(page):
    tab_to(page, "slider")
    page.keyboard.press("Home")
    expect(page.locator(".node .holders button")).to_have_text(["shop/web"])

    page.keyboard.press("PageUp")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#clock")).to_have_value(stamp(101))
    page.locator("#panel").get_by_role("button", name="ml/big").click()
    page.reload()

    expect(page.locator("#explanation")).to_contain_text("End shop/web, or wait until it ends")
    expect(page.locator("#slider")).to_have_value("101")


def test_the_deschedulers_plan(page):
    page.fill("#clock", stamp(199))
    page.keyboard.press("Enter")
    page.click("#tab-plan")

    expect(page.locator("#panel")).to_contain_text("shop/web from a to b")
    expect(page.locator("#panel")).to_contain_text("Then ml/big starts on a")


def test_nothing_overflows_a_phone(browser, url):
    with opened(browser, url, viewport={"width": 380, "height": 700}, color_scheme="dark") as page:
        settle(page)

        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_large_cluster_is_drawn_a_page_at_a_time(browser, write, tmp_path):
    servers = [each for number in range(400) for each in server(f"n{number:03}", "gn")]
    log = write(json_lines(*servers, running("x", "n399", gpus=[0]), running("y", "n399", gpus=[0])))
    with served(tmp_path, log) as url, opened(browser, url) as page:
        expect(page.locator(".node")).to_have_count(36)
        expect(page.locator("canvas")).to_have_attribute("aria-label", re.compile("^400 nodes.* 1 in trouble"))
        expect(page.locator("#slider")).to_be_hidden()

        page.get_by_role("button", name="Next nodes").press("Enter")
        expect(page.locator(".node h3").first).to_have_text("n036")
        expect(focused(page)).to_have_text("Next")

        page.reload()
        expect(page.locator(".node h3").first).to_have_text("n036")
        page.locator("canvas").click(position={"x": 3, "y": 7})
        expect(focused(page)).to_have_attribute("aria-label", "n000")
        visit(page, "node=n399")
        expect(focused(page)).to_have_attribute("aria-label", "n399")

        page.get_by_label("In trouble", exact=True).check()
        expect(page.locator(".node .finding")).to_have_text(re.compile("Granted twice: GPU 0 is granted to default/x"))


@pytest.mark.parametrize(
    ("arguments", "text", "lines"),
    [
        (["replay"], "Placed", 1),
        (["audit"], "Devices granted twice", 1),
        (["compare", "--policy=default", "--policy=spread"], "Waits by pod size", 2),
    ],
)
def test_a_report_is_one_file_with_plots_and_the_map(browser, tmp_path, arguments, text, lines):
    report = tmp_path / "report.html"
    assert command(*arguments, EXAMPLES / "day.jsonl", "--report", report).returncode == 0

    assert list(tmp_path.iterdir()) == [report]
    with opened(browser, report.as_uri()) as page:
        expect(page.locator("body")).to_contain_text(text)
        expect(page.locator("figure > svg").first.locator("path.series")).to_have_count(lines)
        first = page.locator(".node h3").first.inner_text()
        page.fill("#search", first)
        expect(page.locator(".node h3")).to_have_text([first])


def test_a_report_has_a_map_for_each_policy(browser, write, tmp_path):
    log = write(json_lines(*server("a"), *server("b"), running("x", "a", gpus=[0]), running("y", "b", gpus=[0])))
    topostream.compare(log, {"ours": topostream.Policy()}, afresh=True, report=tmp_path / "report.html")

    with opened(browser, (tmp_path / "report.html").as_uri()) as page:
        page.get_by_label("Wholly free").check()
        expect(page.locator(".node")).to_have_count(0)
        page.select_option("#which", index=1)
        expect(page.locator(".node h3")).to_have_text(["b"])


def test_claimed_devices_are_drawn_by_root_and_numa_node(browser, tmp_path):
    shared = dra.allocated(dra.resource_claim("c", dra.gpus()), "a", "gpu-1", pods="xy")
    (log := tmp_path / "claims.jsonl").write_text(
        json_lines(
            *(*dra.CLASSES, *dra.dra_server("a", "gn gg | G"), node("m"), dra.mig_slice("m")),
            *(shared, *(dra.with_claims(pod(name, nodeName="a"), "c") for name in "xy")),
            dra.allocated(dra.resource_claim("idle", dra.gpus()), "a", "gpu-2"),
            *dra.holding("part", "m", "gpu-0-mig-3g-4"),
            *dra.holding("twice", "m", "gpu-0-mig-1g-4"),
            *dra.claiming("p", dra.gpus(), dra.nics()),
        )
    )

    def labels(within):
        return [each.get_attribute("aria-label") for each in within.get_by_role("img").all()]

    with served(tmp_path, log) as address, opened(browser, address) as page:
        settle(page)
        card, mig = (page.get_by_role("article", name=name, exact=True) for name in "am")
        assert labels(card.locator(".numa", has_text="NUMA 0").get_by_role("group", name="PCIe group pci0:0")) == [
            "GPU gpu-0: default/p (100%)",
            "NIC nic-0: default/p (100%)",
        ]
        assert labels(card)[2:] == [
            "GPU gpu-1: default/x (100%), default/y (100%)",
            "GPU gpu-2: the claim default/idle (100%)",
            "GPU gpu-3, tainted: free",
        ]
        expect(card.locator(".device.broken")).to_have_count(1)
        expect(card.locator(".held")).to_have_count(0)
        expect(card.get_by_role("button", name="default/idle")).to_have_count(0)
        assert labels(mig) == ["GPU gpu-0: default/part (gpu-0-mig-3g-4, 50%), default/twice (gpu-0-mig-1g-4, 13%)"]
        expect(mig.locator(".device")).to_contain_text("!")

        page.fill("#search", "GPU-a-2")
        expect(page.locator(".match")).to_have_text("GPU gpu-2 (GPU-a-2): the claim default/idle (100%)")

        card.get_by_role("button", name="default/p", exact=True).click()
        expect(page.get_by_role("row", name="nic-0 100% 0 pci0:0 nic")).to_be_visible()


def test_there_is_no_teams_tab_while_one_namespace_has_the_gpus(page):
    expect(page.locator("#tab-teams")).to_be_hidden()


def test_the_teams_view(browser, write, tmp_path):
    odd = "<img src=x>\u202e"
    quotas = quota("org", None, 12), quota("a", 2, 8, parent="org"), quota("b", 4, 2, parent="org"), quota("c", 4)
    late = added(100, job("a", "more", 2), job("b", "large", 4), job("d", "huge", 16))
    log = write(log_of(added(0, *gpu_nodes(2), *quotas, *jobs("a", 2, 4)), late, deleted(150, quota("c")), until(200)))
    (policy := tmp_path / "policy.json").write_text(json.dumps({"teams": {"quotas": [{"name": odd}]}}))

    with served(tmp_path, log, "--policy", policy) as url, opened(browser, url) as page:
        expect(page.locator("#panel .badge")).to_have_text(["team b", "team a", "team d"])
        page.click("#tab-teams")
        expect(page.locator(".team b")).to_have_text(["<img src=x>\\u202e", "d", "org", "a", "b"])
        team = page.locator(".team").nth(3)
        expect(team).to_contain_text("8 GPUs: 2 guaranteed, 6 borrowed")
        expect(team).to_contain_text("guarantee 2 · limit 8 · fair share 8 · weight 8")
        widths = [team.locator(each).bounding_box()["width"] for each in (".use", ".guaranteed", ".borrowed")]
        assert [round(8 * each / widths[0]) for each in widths] == [8, 2, 6]
        page.locator("#panel summary").click()
        expect(page.locator("#panel details")).to_contain_text("ElasticQuota b/b: its min of 4 GPUs is above its max")

        team.get_by_role("button", name="a/more").click()
        expect(page.locator("#explanation")).to_contain_text("Raise the max of ElasticQuota a/a to nvidia.com/gpu 10")
        expect(page.locator("#explanation")).to_contain_text("It is number 2 of 3 in the queue")
        page.keyboard.press("Escape")

        page.fill("#clock", stamp(50))
        page.keyboard.press("Enter")
        expect(page.locator(".team b")).to_have_text(["<img src=x>\\u202e", "c", "org", "a", "b"])
        expect(team).not_to_contain_text("waiting")
        assert [each["pod"] for each in ask(url, "waiting", q="team=b")["pods"]] == ["b/large"]


def test_a_pool_without_quotas_has_no_borrowers(browser, write, tmp_path):
    pods = jobs("a", 6, nodeSelector={"pool": "red"})
    log = write(log_of(added(0, *gpu_nodes(1), *pooled("r", "red"), quota("a", 4, 8), *pods)))
    policy = write("poolLabel: pool", "policy.yaml")
    with served(tmp_path, log, "--policy", policy) as url, opened(browser, f"{url}#tab=teams&q=pool=red") as page:
        expect(page.locator(".team")).to_have_text([re.compile("no quota applies in this pool2 GPUsfair share")])
        page.locator(".team").get_by_role("button", name="all").click()
        expect(page.locator("#panel .badge")).to_have_text(["pool red"] * 4)
        expect(page.locator(".node h3")).to_have_text(["r"])


def test_a_thousand_teams_come_a_page_at_a_time(browser, write, tmp_path):
    log = write(json_lines(*gpu_nodes(1), *(quota(f"t{number:03}", 0, 1) for number in range(1000)), *jobs("t999", 6)))

    with served(tmp_path, log) as url, opened(browser, f"{url}#tab=teams") as page:
        expect(page.locator(".team")).to_have_count(40)
        page.get_by_role("button", name="Next teams").click()
        expect(page.locator(".team b").first).to_have_text("t040")

        page.fill("#search", "t999")
        expect(page.locator(".team")).to_have_text([re.compile("5 pods waiting, for 5 GPUs")])
        page.locator(".team").get_by_role("button", name="all").click()
        expect(page.locator("#panel .badge")).to_have_text(["team t999"] * 5)
        expect(page.locator(".node h3")).to_have_text(["n0"])


def test_a_dump_shows_when_each_pod_is_expected_to_start(browser, tmp_path):
    with served(tmp_path, EXAMPLES / "limits.yaml") as url, opened(browser, url) as page:
        starts = [
            re.compile(f"number {place} of 2 .* by 2026-01-01 {hour}:00:00 UTC") for place, hour in ((1, 14), (2, 16))
        ]
        expect(page.locator("#panel .estimate")).to_have_text(starts)
        page.get_by_role("button", name="Hide expected starts").click()
        expect(page.locator("#panel .estimate")).to_have_count(0)

        page.locator("#panel").get_by_role("button", name="ml/tune").click()
        expect(page.get_by_role("row", name="Queue")).to_contain_text("number 2 of 2")
        expect(page.get_by_role("row", name="Start It is")).to_contain_text("by 2026-01-01 16:00:00 UTC (in 4h00m)")


def test_a_log_shows_expected_starts_when_asked(page):
    expect(page.locator("#panel .estimate")).to_have_count(0)

    page.get_by_role("button", name="Show expected starts").click()

    expect(page.locator("#panel .estimate")).to_contain_text("number 1 of 1 in the queue. Its start is unknown")
    expect(focused(page)).to_have_text("Hide expected starts")


def test_in_a_large_cluster_a_start_is_estimated_only_on_request(browser, write, tmp_path):
    log = write(json_lines(*gpu_nodes(201), job("ml", "huge", 9)))

    with served(tmp_path, log) as url, opened(browser, f"{url}#pod=ml/huge") as page:
        page.get_by_role("button", name="Show its expected start").click()

        expect(page.locator("#explanation")).to_contain_text("it would not start even if the running pods ended")

        visit(page, "tab=plan")
        expect(page.locator("#figures")).to_contain_text("0+ findings")
        page.get_by_role("button", name="Show why each pod stays").click()
        settle(page)
        expect(page.get_by_role("button", name="Show why each pod stays")).to_have_count(0)
        page.click("#tab-findings")
        expect(page.locator(".kinds")).to_have_text("Stranded GPUs: 201 findings")
