"""`compare` and `size` on several cores give what one gives, and leave no process behind."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

import topostream
from tests.support.command import COMMAND, EXAMPLES
from tests.support.logs import added, deleted, log_of, until
from tests.support.objects import GPU, pod, server
from tests.support.servers.processes import ROOT
from topostream import ClusterChange, InputError, Policy, processes
from topostream.processes import Lookahead

TEAMS = EXAMPLES / "teams.jsonl"
POLICIES = {"default": Policy(), "own": Policy(teams={"quotas": [{"name": "speech", "parent": "nobody"}]})}


@pytest.fixture
def started(monkeypatch):
    """The processes that were started. All must have ended when the test does."""
    found, popen = [], subprocess.Popen

    def start(*arguments, **options):
        found.append(popen(*arguments, **options))
        return found[-1]

    monkeypatch.setattr(subprocess, "Popen", start)
    yield found
    assert [each for each in found if each.returncode is None] == []


def with_calls(command, names, report, **options):
    calls = []
    callbacks = {name: lambda *values, name=name: calls.append((name, *values)) for name in names}
    return command(report=report, **callbacks, **options), calls, report and report.read_bytes()


def test_a_comparison_its_report_and_its_callbacks_are_the_same(write, tmp_path, started):
    log = write(TEAMS.read_text() + "{oops\n")
    compare = partial(topostream.compare, log, POLICIES, clusters={"more": ClusterChange(add={"node-1": 1})})
    names = "on_decision", "on_problem", "on_progress"
    one = with_calls(compare, names, tmp_path / "report.html")
    assert (started, {call[0] for call in one[1]}) == ([], set(names))

    assert with_calls(compare, names, tmp_path / "report.html", jobs=2) == one
    assert len(started) == 3


def test_a_search_is_the_same_also_when_pods_are_excused_on_the_way(write, started):
    pods = [pod(f"p-{number}", {GPU: 8}) for number in range(3)]
    log = write(log_of(added(0, *server("a"), pod("huge", {GPU: 9}), *pods), deleted(500, *pods), until(999)))
    size = partial(topostream.size, log, nodes="kubernetes.io/hostname", max_wait="1m")
    one = with_calls(size, ("on_run", "on_replay"), None)

    assert (one[0].nodes, one[0].unhelped_count) == (3, 1)
    assert with_calls(size, ("on_run", "on_replay"), None, jobs=3) == one
    assert started


@pytest.mark.parametrize("name", ["-", "/dev/stdin"])
def test_the_command_reads_standard_input(name):
    def output(jobs):
        with open(TEAMS) as log:
            flags = "--policy=default", "--policy=spread", "--json", f"--jobs={jobs}"
            return subprocess.run(
                [*COMMAND, "compare", name, *flags], stdin=log, capture_output=True, check=True
            ).stdout

    assert output(2) == output(1)


def test_a_program_needs_no_main_guard(write):
    program = f"""
import topostream
print("begun")
result = topostream.compare(iter([{str(TEAMS)!r}]), dict.fromkeys("ab", topostream.Policy()), jobs=2)
print(len(result.columns))
"""
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, write(program, "program.py")], capture_output=True, text=True, env=settings)

    assert (done.stdout, done.stderr) == ("begun\n2\n", "")


def test_strict_raises_for_a_problem_that_only_another_process_finds(started):
    with pytest.raises(InputError, match="nobody"):
        topostream.compare(
            TEAMS, {"own": Policy(teams={"quotas": [{"name": "a"}]}), "b": POLICIES["own"]}, strict=True, jobs=2
        )
    assert len(started) == 1


@pytest.mark.parametrize("jobs", [0, -1, 1.5, True])
def test_a_wrong_number_is_refused(jobs):
    with pytest.raises(ValueError, match="jobs must be 1 or more"):
        topostream.compare(TEAMS, POLICIES, jobs=jobs)


@pytest.mark.parametrize(("seconds", "cores", "children"), [(0, 128, 0), (1, 1, 0), (1, 3, 2), (1, 128, 7)])
def test_by_default_slow_work_gets_the_cores_up_to_a_limit(monkeypatch, started, seconds, cores, children):
    monkeypatch.setattr("loky.cpu_count", lambda: cores)
    monkeypatch.setattr(processes.time, "thread_time", lambda: 0)
    with Lookahead(None) as ahead:
        monkeypatch.setattr(processes.time, "thread_time", lambda: seconds)
        assert ahead.run(lambda key: partial(abs, key), -1, range(200), {}) == 1
    assert len(started) == children


@pytest.mark.parametrize(
    ("task", "error", "message"),
    [
        (partial(int, "x"), ValueError, "invalid literal"),
        (partial(signal.raise_signal, signal.SIGKILL), ChildProcessError, "killed by signal 9; if memory ran out"),
        (partial(os._exit, 3), ChildProcessError, "exited with status 3"),
    ],
)
def test_a_failure_is_raised_at_its_turn_and_ends_the_rest(started, task, error, message):
    tasks = int, task, partial(time.sleep, 600)
    with Lookahead(3) as ahead:
        assert ahead.run(tasks.__getitem__, 0, [1, 2], {}) == 0
        with pytest.raises(error, match=message):
            ahead.run(tasks.__getitem__, 1, [2], {})
    assert len(started) == 2


@contextmanager
def sleeping_parent_and_child(folder):
    program = """
import functools, time
from topostream.processes import Lookahead
tasks = (lambda: print("begun", flush=True) or time.sleep(600)), functools.partial(time.sleep, 600)
with Lookahead(2) as ahead:
    ahead.run(tasks.__getitem__, 0, [1], {})
"""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | {"TMPDIR": str(folder)}}
    interruptible = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen([sys.executable, "-c", interruptible + program], cwd=ROOT, **options) as parent:
        try:
            assert parent.stdout.readline() == b"begun\n"
            yield parent
        finally:
            parent.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_its_parent(tmp_path, number):
    with sleeping_parent_and_child(tmp_path) as parent:
        parent.send_signal(number)
        # The child shares the parent's standard error, which so ends only when both have.
        _, errors = parent.communicate(timeout=120)

    assert errors.count(b"Traceback") == (number == signal.SIGINT)
    assert number == signal.SIGKILL or list(Path(tmp_path).iterdir()) == []
