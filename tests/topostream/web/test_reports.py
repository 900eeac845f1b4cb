"""What a report says to someone who has not seen the command, on a screen and on paper."""

import re

import pytest
from playwright.sync_api import expect

import topostream
from tests.support.browser import chromium, opened
from tests.support.command import EXAMPLES
from tests.support.logs import added, deleted, log_of, stamp, until
from tests.support.objects import GPU, pod, server
from topostream import ClusterChange, Policy
from topostream.text.comparison import comparison_sections
from topostream.text.layout import Best
from topostream.text.policies import describe_policy

DAY = EXAMPLES / "day.jsonl"
TWO = {"default": Policy(), "spread": Policy(packing="spread")}
X, Y = pod("x", {GPU: 8}), pod("y", {GPU: 8})
# y waits 100 s for x. Then `replay` ends it when the log does, and `compare` runs it for its 200 s.
IN_TURN = log_of(added(0, *server("a"), X, Y), deleted(100, X), deleted(200, Y), until(400))


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def row(page, label):
    return page.locator("tr", has=page.get_by_role("rowheader", name=label, exact=True)).first


def marks(result):
    lines = (line for section in comparison_sections(result) for line in section.lines)
    found = {line[0]: [at for at, cell in enumerate(line[1:]) if isinstance(cell, Best)] for line in lines}
    return {label: columns for label, columns in found.items() if columns}


@pytest.mark.parametrize(
    ("command", "label", "wait"),
    [
        (topostream.replay, "Waits", "mean 50s"),
        (topostream.usage, "Waits", "mean 50s"),
        (topostream.audit, None, None),
        (lambda log, policy, **rest: topostream.compare(log, {"ours": policy}, **rest), "Wait, mean", "50s"),
        (
            lambda log, **rest: topostream.size(log, nodes="kubernetes.io/hostname", max_wait="2m", **rest),
            "Waits",
            "50s",
        ),
    ],
    ids=["replay", "usage", "audit", "compare", "size"],
)
def test_it_names_its_policy_and_gives_the_overall_wait(browser, write, tmp_path, command, label, wait):
    policy = write("packing: binpack\nteams: {halfLife: 2h}", "<b>.yaml")
    command(write(IN_TURN), policy=policy, report=tmp_path / "report.html")

    with opened(browser, (tmp_path / "report.html").as_uri()) as page:
        named = "<b>.yaml: the defaults, except packing: binpack; teams.halfLife: 2h00m"
        expect(page.locator("section").first).to_contain_text(named)
        if label:
            expect(row(page, label)).to_contain_text(wait)


def test_the_lists_of_a_policy_are_named_by_their_entries():
    policy = Policy(hold_after=None, teams={"quotas": [{"name": "a"}, {"name": "b"}]})

    assert describe_policy(Policy()) == "the defaults"
    assert re.fullmatch(r"the defaults, except holdAfter: null; teams.quotas: \[a\b.*\bb\]", describe_policy(policy))


def test_replay_and_compare_each_say_why_their_gpu_use_differs(write, tmp_path):
    log, report = write(IN_TURN), tmp_path / "report.html"
    summary, result = topostream.replay(log, report=report), topostream.compare(log, TWO)

    assert (summary.gpus.mean_percent, result.columns[0].gpu_mean_percent) == (50, 75)
    assert "`compare` runs each for its full time" in report.read_text()
    assert any("In `replay` it ends when the log says" in note for note in result.notes)


def test_neither_says_so_if_no_pod_ends(write, tmp_path):
    log, report = write(log_of(added(0, *server("a"), X, Y), until(400))), tmp_path / "report.html"
    topostream.replay(log, report=report)

    assert "`compare`" not in report.read_text()
    assert not any("`replay`" in note for note in topostream.compare(log, TWO).notes)


def test_the_best_figure_of_a_row_is_marked(browser, tmp_path):
    result = topostream.compare(DAY, TWO, report=tmp_path / "report.html")
    ours, spread = result.columns

    assert ours.waits.mean_seconds < spread.waits.mean_seconds
    assert ours.pods == sum(each.pods for each in ours.sizes.values())
    with opened(browser, (tmp_path / "report.html").as_uri()) as page:
        for label, column in (("Wait, mean", 0), ("GPU use, mean", 0), ("1 GPU", 0), ("8 GPUs", 1)):
            expect(row(page, label).locator("td").nth(column)).to_have_css("font-weight", "700")
            expect(row(page, label).locator("td").nth(1 - column)).to_have_css("font-weight", "400")
        expect(row(page, "Evictions").locator(".best")).to_have_count(0)


def test_equal_columns_have_no_marks_and_gpu_use_has_none_across_clusters(write):
    log = write(IN_TURN)
    more = topostream.compare(log, {"default": Policy()}, clusters={"more": ClusterChange(add={"a": 1})})

    assert marks(topostream.compare(log, TWO)) == {}
    assert marks(more) == {label: [1] for label in ("Wait, mean", "Wait, 95th percentile", "Wait, longest", "8 GPUs")}


def test_no_table_is_clipped_in_print(browser, write, tmp_path):
    pods = (pod(f"p-{number}", {GPU: 1}, namespace=f"team-{number}") for number in range(40))
    log = write(log_of(added(0, *server("a"), *pods), until(99)))
    topostream.compare(log, {f"policy-{number}": Policy() for number in range(7)}, report=tmp_path / "report.html")
    clipped = """() => [...document.querySelectorAll("table")].filter((table) => {
        const inner = table.getBoundingClientRect(), outer = table.parentNode.getBoundingClientRect();
        return inner.bottom > outer.bottom + 1 || inner.right > outer.right + 1;
    }).length"""

    with opened(browser, (tmp_path / "report.html").as_uri(), viewport={"width": 720, "height": 1000}) as page:
        assert page.evaluate(clipped)
        page.emulate_media(media="print")
        assert page.evaluate(clipped) == 0
        assert page.locator(".holders li").evaluate_all("(all) => all.map((li) => li.checkVisibility())") == [True] * 8


def test_an_axis_of_three_days_has_their_dates(write, tmp_path):
    later = {"type": "TICK", "time": stamp(70 * 3600)}
    topostream.replay(write(log_of(added(0, *server("a"), X), [later])), report=tmp_path / "report.html")
    first_plot = (tmp_path / "report.html").read_text().split("</svg>")[0]

    assert re.findall(r">(2026-[\d-]+)</text>", first_plot) == ["2026-01-01", "2026-01-02", "2026-01-03"]
