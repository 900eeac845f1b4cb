"""Times `topostream replay` in a process of its own, so that every cache starts cold."""

import json
import os
import subprocess
import sys
import time
from typing import NamedTuple

from tests.support.servers.processes import ROOT


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    output: bytes

    @property
    def summary(self):
        return json.loads(self.output)


def command(*arguments):
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "topostream", *arguments], stdout=subprocess.PIPE, cwd=ROOT) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"topostream {arguments[0]} failed")
    return Run(time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output)


def start_up_seconds():
    """That of a replay with next to nothing to do."""
    return command("replay", "examples/node.yaml", "--json").seconds


def replay(log):
    """Its decisions are written beside it."""
    return command("replay", log, "--json", "--out", f"{log}.decisions")
