"""The command, run as a user runs it."""

import gzip
import json
import os
import pty
import runpy
import signal
import subprocess
import sys

import pytest

from tests.support.command import COMMAND, EXAMPLES, HELLO, topostream
from tests.support.objects import GPU, event, json_lines, node, pod, running, server


def test_hello_gpu_gets_both_gpus_and_both_nics_of_one_group(tmp_path):
    result = topostream("replay", *HELLO, "--out", tmp_path / "out")
    decision = json.loads((tmp_path / "out").read_text())
    devices = decision.pop("devices")

    assert (result.returncode, result.stderr) == (0, "")
    assert "default/hello-gpu  node-1  gpu 0,1 + rdma 0,1  pcie" in result.stdout
    assert [entry["id"] for entries in devices.values() for entry in entries] == [
        "GPU-node-1-0",
        "GPU-node-1-1",
        "0000:11:00.0",
        "0000:12:00.0",
    ]
    assert decision == {
        "v": 1,
        "id": "default/1",
        "type": "reserve",
        "time": "1970-01-01T00:00:00Z",
        "pool": "default",
        "pod": "default/hello-gpu",
        "uid": "1b5f790a-2aae-5e73-88d2-e254824314c8",
        "node": "node-1",
        "alignment": "pcie",
    }


def test_the_examples_are_what_their_script_writes(tmp_path):
    runpy.run_path(EXAMPLES / "make_examples.py")["write"](tmp_path)

    for name in "node.yaml", "fragmented.yaml", "day.jsonl":
        assert (tmp_path / name).read_text() == (EXAMPLES / name).read_text()


class TestSummary:
    LOG = json_lines(
        *(event(item, second=0) for item in (*server("a", "gggg"), running("old", gpus=[0]), pod("x", {GPU: 3}))),
        event(pod("y", {GPU: 1}), second=10),
        event(pod("quits", {GPU: 4}), second=10),
        event(pod("big", {GPU: 4}), second=10),
        event(pod("gated", schedulingGates=[{"name": "g"}]), second=10),
        event(pod("x"), "DELETED", 100),
        event(pod("quits"), "DELETED", 200),
    )

    def test_as_json(self):
        summary = json.loads(topostream("replay", "-", "--json", input=self.LOG).stdout)

        counts = [summary[key] for key in ("placed", "waiting", "ended_waiting", "gated", "bound_by_others")]
        assert counts == [2, 1, 1, 1, 1]
        assert summary["gpus"] == {"total": 4, "allocated": 2, "percent": 50, "mean_percent": 75, "peak_percent": 100}
        assert summary["waits"] == {
            "delayed": 1,
            "mean_seconds": 45,
            "p50_seconds": 0,
            "p95_seconds": 90,
            "max_seconds": 90,
        }
        assert [each["rejections"] for each in summary["waiting_pods"]] == [{"too few free gpu devices": 1}]
        assert {"secondary_checks_run", "secondary_checks_skipped", "well_planned_broken"} <= summary["counters"].keys()

    def test_as_text(self):
        text = topostream("replay", "-", "--rows", "1", input=self.LOG).stdout

        assert "default/x  a     gpu 1,2,3\n  ... and 1 more" in text
        assert "default/big  No node can take nvidia.com/gpu 4: too few free gpu devices on 1 node." in text
        assert "2 placed, 1 waiting, 1 ended while waiting, 1 gated, 1 already bound" in text
        assert "longest 1m30s" in text

    def test_fences_and_overlaps_are_shown(self):
        later = running("theirs", gpus=[0]), pod("vague", {GPU: 1}, nodeName="a")
        log = json_lines(*server(), pod("ours", {GPU: 1}), event(None, "TICK"), *later)
        text = topostream("replay", "-", input=log).stdout

        assert "a     gpu     default/vague" in text
        assert "a     default/theirs  default/ours" in text

    def test_a_dump_without_devices_is_pointed_out(self):
        log = json_lines(node("a", room={GPU: 8}), node("b"))

        assert "no Device object for 1 GPU node," in topostream("replay", "-", input=log).stdout

    @pytest.mark.parametrize("flags", [(), ("--json",)])
    def test_names_stay_text(self, flags):
        name = "[red]x[/nope]\x1b]0;owned\x07\x9b:smile:é\u202e"
        log = json_lines(
            node(name), pod(name), pod(name + "2", {name: 1}), pod(name + "3", {"cpu": "?"}), {"kind": name}
        )
        ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        result = topostream("replay", "-", *flags, input=log, env=ascii_locale)

        assert result.returncode == 0
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
        assert "[red]x[/nope]" in result.stdout
        assert "[red]x[/nope]\\x1b]0;owned\\x07\\x9b:smile:" in result.stderr


class TestOut:
    def test_a_bad_line_is_a_warning_unless_strict(self, write, tmp_path):
        log, out = write(json_lines(node(), pod("x")) + '{"type":'), tmp_path / "out"

        strict = topostream("replay", log, "--out", out, "--strict")
        assert (strict.returncode, strict.stderr) == (2, f"error: {log}:3: not valid JSON: it is cut off\n")
        assert not out.exists()

        lenient = topostream("replay", log, "--out", out)
        assert (lenient.returncode, lenient.stderr) == (0, f"warning: {log}:3: not valid JSON: it is cut off\n")
        assert json.loads(out.read_text())["pod"] == "default/x"

    def test_a_failure_midway_leaves_the_old_file_and_nothing_else(self, write, tmp_path):
        events = [event(node(), second=0), *(event(pod(f"p{n}"), second=n) for n in range(2000))]
        log, out = write(gzip.compress(json_lines(*events).encode())[:-20]), write("earlier", "out")
        result = topostream("replay", log, "--out", out)

        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert out.read_text() == "earlier"
        assert set(tmp_path.iterdir()) == {log, out}

    def test_being_stopped_leaves_nothing(self, tmp_path):
        command = [*COMMAND, "replay", "-", "--out", tmp_path / "out"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
            process.stdin.write(json_lines(node()) * 5000)  # more than a pipe holds, so it is being read
            process.send_signal(signal.SIGTERM)
            assert process.wait() == 128 + signal.SIGTERM

        assert list(tmp_path.iterdir()) == []

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["absent"], "absent: No such file or directory"),
            (["."], ".: Is a directory"),
            (["log", "--policy", "absent"], "absent: No such file or directory"),
            (["log", "--policy", "log"], "log:1: unknown key 'apiVersion'"),
            (["log", "--out", "absent/out"], "absent/out: cannot be written: No such file or directory"),
            (["log", "--out", "."], ".: cannot be written: Is a directory"),
            (["log", "--out", "./log"], "log: it is both input and output"),
            (["-", "-"], "<stdin>: standard input can be read only once"),
        ],
    )
    def test_what_cannot_be_used_is_one_line_and_exit_2(self, arguments, message, write, tmp_path):
        log = write(json_lines(node()))
        result = topostream("replay", *arguments, cwd=tmp_path, input="")

        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
        assert result.stderr.startswith(f"error: {message}")
        assert log.read_text() == json_lines(node())

    def test_to_standard_output_and_to_gzip(self, tmp_path):
        piped = topostream("replay", *HELLO, "--out", "-")
        topostream("replay", *HELLO, "--out", tmp_path / "out.gz")

        assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode() == piped.stdout
        assert "Summary" in piped.stderr

    def test_a_pipe_is_written_to_not_replaced(self, tmp_path):
        os.mkfifo(fifo := tmp_path / "fifo")
        with subprocess.Popen([*COMMAND, "replay", *HELLO, "--out", fifo], stdout=subprocess.DEVNULL):
            assert json.loads(fifo.read_text())["node"] == "node-1"

        assert fifo.is_fifo()


def test_progress_shows_on_a_terminal():
    ours, theirs = pty.openpty()
    command = [*COMMAND, "replay", *HELLO]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"}, check=True)
    os.close(theirs)

    with open(ours, "rb", buffering=0) as screen:
        assert b"Replaying" in screen.read(4096)


def test_help_imports_no_client_library():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}

    assert "replay" in result.stdout
    assert "typer" in imported
    assert not imported & {"faust", "aiokafka", "kubernetes_asyncio", "aiohttp"}


def test_a_replay_imports_nothing_that_only_other_commands_need():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "replay", *HELLO], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}

    assert "streams.allocation" in imported
    assert not imported & {"asyncio", "streams.inspection.explainer", "topostream.comparing", "topostream.submitting"}


def test_the_package_lists_its_api_before_that_is_imported():
    script = "import topostream as t; print('replay' in dir(t), hasattr(t, 'nothing'), t.replay.__name__ in t.__all__)"

    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True False True\n"
