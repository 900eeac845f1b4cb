"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys

import pytest
import typer
import yaml
from typer.testing import CliRunner

from streams.allocation import Cause
from streams.model.constraints import CONSTRAINTS
from streams.model.policy import DeschedulerPolicy, Policy
from tests.support.command import COMMAND, EXAMPLES
from tests.support.servers.processes import LOOPBACK, ROOT, program
from tests.support.stack import Worker, environment
from topostream.cli import application

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)
APP = application()
COMMANDS = typer.main.get_command(APP).commands


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def words_of(lines):
    return sorted({tuple(shlex.split(line, comments=True)) for line in lines})


LINES = words_of(line.removesuffix(" &") for each in blocks("sh") for line in re.sub(" +#.*", "", each).splitlines())
IN_PROSE = words_of(re.findall(r"`((?:topostream|kubectl|helm|make) [^`]+)`", MANUAL))
OURS = [line[1:] for line in LINES if line[0] == "topostream"]
OURS += [line[line.index("--") + 2 :] for line in LINES if line[0] == "kubectl" and "exec" in line]


def parsed(arguments):
    return COMMANDS[arguments[0]].make_context(arguments[0], list(arguments[1:])).params


def options_of(name):
    return {flag for each in COMMANDS[name].params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"}


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True).stdout


@pytest.mark.parametrize("shown", blocks("console"), ids=lambda shown: shown.partition("\n")[0])
def test_the_output_shown_is_real(shown):
    command, _, output = shown.partition("\n")

    assert python("-m", *command.removeprefix("$ ").split()) == output


@pytest.mark.parametrize("arguments", OURS, ids=" ".join)
def test_each_command_is_parsed_and_is_run_unless_it_needs_a_server(arguments, tmp_path, monkeypatch):
    given = parsed(arguments)
    (tmp_path / "examples").symlink_to(EXAMPLES)
    for recording in "day.jsonl", "journal.jsonl.gz":
        (tmp_path / recording).symlink_to(EXAMPLES / "day.jsonl")
    monkeypatch.chdir(tmp_path)

    if given.get("simulate") or (arguments[0] == "serve" and given["logs"]):
        ports = environment(TOPOSTREAM_PAGE=f"{LOOPBACK}:0")
        process = Worker([*COMMAND, *arguments, f"--listen={LOOPBACK}:0"], tmp_path / "output", env=ports)
        try:
            assert process.page.startswith(f"http://{LOOPBACK}:")
        finally:
            process.terminate()
    elif given.get("logs") or given.get("dumps"):
        result = CliRunner().invoke(APP, arguments)
        assert result.exit_code == 0, result.output


def test_each_option_in_prose_exists_and_each_option_is_in_the_reference():
    named = [(line[1], word) for line in IN_PROSE if line[0] == "topostream" and line[1] != "COMMAND" for word in line]
    reference = set(re.findall(r"--[a-z-]+", (ROOT / "docs/commands.md").read_text()))

    assert [(name, word) for name, word in named if word[0] == "-" and word not in options_of(name)] == []
    assert {name for name, _ in named} <= set(COMMANDS)
    assert set().union(*map(options_of, COMMANDS)) - reference == {"-n", "--follow"}


@pytest.mark.parametrize("name", ["kubectl", "helm", "make"])
def test_other_programs_accept_their_options(name):
    """With the added flag they check their command line, and do nothing."""
    lines = [line[1 : line.index("--") if "--" in line else None] for line in LINES + IN_PROSE if line[0] == name]

    assert lines
    for arguments in lines:
        command = [program(name), *arguments, "--dry-run" if name == "make" else "--help"]
        result = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)
        assert result.returncode == 0, result.stderr


def test_the_files_that_commands_name_exist():
    paths = {word for line in LINES for word in line if word.startswith(("examples/", "config/"))}

    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(("cluster", "first"), [("node.yaml", "one-gpu.yaml"), ("dra.yaml", "one-claim.yaml")])
def test_the_first_pods_are_placed(replayed, cluster, first):
    _, summary = replayed((EXAMPLES / cluster).read_text(), (EXAMPLES / first).read_text(), strict=True)

    assert summary.placed
    assert "default/one-gpu" not in [each.pod for each in summary.waiting_pods]


def test_the_python_example():
    (code,) = blocks("python")

    assert python("-c", code) == "1 default/hello-gpu node-1 pcie\n"


def test_the_policies_shown_are_valid():
    keys = {field.alias for field in Policy.model_fields.values()}
    policies = [each for each in map(yaml.safe_load, blocks("yaml")) if keys & set(each)]

    assert policies
    assert Policy() not in map(Policy.model_validate, policies)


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


def test_the_readme_lists_each_page_and_the_code_names_no_other():
    files = [path for name in ("config", "connectors", "streams", "topostream") for path in (ROOT / name).rglob("*")]
    texts = (path.read_text() for path in files if path.suffix in (".py", ".yaml", ".txt", ".js"))
    named = {name for text in texts for name in re.findall(r"docs/([\w-]+\.md)", text)}
    listed = set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text().split("## Manual")[1]))

    assert named
    assert named <= listed == {page.name for page in PAGES[1:]}
