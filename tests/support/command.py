"""The command line, run as a user runs it."""

import subprocess
import sys

from tests.support.servers.processes import ROOT

EXAMPLES = ROOT / "examples"
HELLO = EXAMPLES / "node.yaml", EXAMPLES / "hello-gpu.yaml"
COMMAND = sys.executable, "-m", "topostream"


def topostream(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)
