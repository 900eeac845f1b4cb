"""Tries the installation that belongs to this Python. The working folder must have `examples`."""

import importlib
import os
import pkgutil
import platform
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer
from urllib.request import ProxyHandler, build_opener

COMMAND = Path(sys.executable).with_name("topostream")


def every_module_imports():
    for package in map(importlib.import_module, ("connectors", "streams", "topostream")):
        assert Path(package.__file__).is_relative_to(sys.prefix), f"{package.__file__} is not the installed copy"
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    assert {"aiokafka", "faust", "kubernetes_asyncio"} <= sys.modules.keys()


def the_compiled_parts_are_there():
    from streams.model.dra import cel

    # The marker in pyproject.toml must bring cel-expr-python on a platform that has a wheel, as this one should.
    assert not (why := cel.why_unusable(["true"])), why


def it_replays(folder):
    command = [COMMAND, "replay", "examples/node.yaml", "examples/hello-gpu.yaml", "--report", folder / "report.html"]
    summary = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "default/hello-gpu  node-1  gpu 0,1 + rdma 0,1  pcie" in summary, summary
    assert "class ClusterMap" in (folder / "report.html").read_text()


def it_schedules_with_no_broker(folder):
    """Only the image has a data folder of its own. As there, `explain` needs no flag to find it."""
    os.environ.setdefault("TOPOSTREAM_DATA", str(folder / "data"))
    logs = (
        "--simulate=examples/node.yaml",
        "--simulate=examples/hello-gpu.yaml",
        "--data",
        os.environ["TOPOSTREAM_DATA"],
    )
    command = [COMMAND, "run", *logs, "--listen=127.0.0.1:0", "--page=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        (limit := Timer(120, worker.kill)).start()
        try:
            log = ""
            while not ("the simulation has ended" in log and "page is at" in log):
                log += (line := worker.stderr.readline())
                assert line, log
            page, http = re.search(r"page is at (\S+)", log)[1], build_opener(ProxyHandler({}))
            assert b"class ClusterMap" in http.open(f"{page}map.js", timeout=60).read()
            explained = subprocess.check_output([COMMAND, "explain", "default/hello-gpu"], text=True, timeout=60)
            assert "default/hello-gpu is on node-1" in explained, explained
        finally:
            limit.cancel()
            worker.kill()


if __name__ == "__main__":
    every_module_imports()
    the_compiled_parts_are_there()
    with TemporaryDirectory() as scratch:
        it_replays(Path(scratch))
        it_schedules_with_no_broker(Path(scratch))
    print(f"Python {platform.python_version()}, from {sys.argv[1]}: it works")
