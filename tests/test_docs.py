"""The manual's examples run, and its links lead somewhere."""

import re
import subprocess
import sys

import pytest

from streams.allocation import Cause
from streams.model.constraints import CONSTRAINTS
from streams.model.policy import DeschedulerPolicy
from tests.support.servers.processes import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.name
)
def test_the_output_shown_is_real(page):
    command, _, output = block(page, "console").partition("\n")

    assert python("-m", *command.removeprefix("$ ").split()) == output


def test_the_python_example():
    assert python("-c", block("docs/replay.md", "python")) == "1 default/hello-gpu node-1 pcie\n"


def test_the_python_example_of_a_what_if():
    assert "('Job ml/train', 'waits', '2026-01-01T12:00:00Z')" in python("-c", block("docs/what-if.md", "python"))


def test_the_example_of_an_estimate():
    assert python("-c", block("docs/estimates.md", "python")) == "2 2026-01-01T16:00:00Z ('limits',)\n"


@pytest.mark.parametrize("key", [field.alias for field in DeschedulerPolicy.model_fields.values()])
def test_each_descheduler_key_is_explained_and_listed(key):
    assert f"`{key}" in (ROOT / "docs/descheduling.md").read_text()
    assert f"  {key}:" in (ROOT / "config/policies/default.yaml").read_text()


def test_each_fixed_cause_is_explained():
    modules = [module for name, module in sys.modules.items() if name.startswith("streams.allocation.")]
    fixed = {value for module in modules for value in vars(module).values() if isinstance(value, Cause)}

    assert fixed
    assert [cause for cause in fixed if f"`{cause}" not in (ROOT / "docs/decisions.md").read_text()] == []


def test_the_constraints_page_gives_each_key_the_status_that_the_code_does():
    section = (ROOT / "docs/constraints.md").read_text().split("## Labels, annotations and resources")[1].split("##")[0]
    rows = re.findall(r"^\| ([^|]+) \| (`[^|]+) \| (\w+) \|(.*)", section, re.MULTILINE)
    listed = [(place, key, status) for place, keys, status, _ in rows for key in re.findall("`(.*?)`", keys)]

    assert sorted(listed) == sorted((each.place.value, each.key, each.status.value) for each in CONSTRAINTS)
    for each in CONSTRAINTS:
        notes = "".join(note for _, keys, _, note in rows if f"`{each.key}`" in keys)
        assert [value for value in each.values if f"`{value}`" not in notes] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
