"""Runs the faults on real servers, and prints how long each held pods up. It exits 1 if a promise is broken.

usage: python -m tests.faults [SCENARIO or SAFEGUARD]...     (after `make servers`)
"""

import re
import shutil
import sys
from contextlib import ExitStack

from tests.faults.rig import Rig
from tests.faults.scenarios import SABOTAGED, SCENARIOS, one_of_three_brokers_killed
from tests.support.apps import define_priorities
from tests.support.servers.control_plane import ControlPlane
from tests.support.servers.kafka import Kafka, ThreeBrokers
from tests.support.servers.processes import ROOT

FOLDER = ROOT / "build/faults"  # It keeps the logs.

_SABOTAGED_PATIENCE = 20


def run(scenario, kafka, kube, sabotage=None):
    """Whether the promises held, and a line about it."""
    with ExitStack() as exits:
        if scenario is one_of_three_brokers_killed:
            kafka = exits.enter_context(ThreeBrokers(FOLDER / "brokers"))
        rig = Rig(kafka, kube, FOLDER / (sabotage or scenario.__name__).replace("_", "-"), sabotage)
        rig.exits, rig.patience = exits, _SABOTAGED_PATIENCE if sabotage else rig.patience
        try:
            scenario(rig)
            pods, to_decide, to_bind = rig.check()
        except AssertionError as error:
            return False, str(error)
        finally:
            rig.close()
    return True, f"{pods:5} {to_decide:8.1f} {to_bind:8.1f}  {'; '.join(rig.remarks)}"


def main(*chosen):
    if unknown := set(chosen) - {*SABOTAGED, *(each.__name__ for each in SCENARIOS)}:
        return f"no such scenario or safeguard: {', '.join(sorted(unknown))}"
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    failures = 0
    with Kafka(FOLDER, **{"log.cleaner.backoff.ms": 500}) as kafka, ControlPlane(FOLDER) as kube:
        kube.define_kinds()
        define_priorities(kube)
        print(f"{'':39} pods  decided    bound  (the longest waits, in seconds)")
        for scenario in (each for each in SCENARIOS if not chosen or each.__name__ in chosen):
            held, line = run(scenario, kafka, kube)
            print(f"{scenario.__name__:31} {'ok' if held else 'FAILED':6} {line:.300}", flush=True)
            failures += not held
        for safeguard in (each for each in SABOTAGED if not chosen or each in chosen):
            scenario, complaint = SABOTAGED[safeguard]
            held, line = run(scenario, kafka, kube, safeguard)
            held |= not re.search(complaint, line)
            print(f"without the {safeguard:19} {'MISSED' if held else 'caught'} {line:.300}", flush=True)
            failures += held
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
