"""Writes the fixtures of a release. Run it once, on the released commit, and never edit what it wrote.

usage: python -m tests.compatibility COMMIT
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from connectors.topics.messages import DECISIONS, JOURNAL, STATE
from tests.compatibility import surface
from tests.compatibility.busy_cluster import go_on, stopped_partitions
from tests.support.objects import json_lines
from tests.support.servers.processes import ROOT
from topostream import load_policy


def write_topics(folder):
    partitions = stopped_partitions()
    (folder / "journal.jsonl").write_text(partitions.journal())
    (folder / "decisions.jsonl").write_bytes(b"".join(each.to_json() + b"\n" for each in partitions.decisions()))
    records = []
    for number, pipeline in enumerate(partitions.pipelines):
        pipeline.compact(STATE)
        kept = (each for topic, held in pipeline.topics.items() if topic not in (JOURNAL, DECISIONS) for each in held)
        records += (
            each._asdict() | {"partition": number, "value": each.value and json.loads(each.value)} for each in kept
        )
    (folder / "topics.jsonl").write_text(json_lines(*records))
    (folder / "going-on.json").write_text(json.dumps(go_on(*partitions.pipelines), indent=2) + "\n")


def write_policies(folder):
    shutil.copytree(ROOT / "config/policies", folder / "policies")
    for path in (folder / "policies").glob("*.yaml"):
        settings = load_policy(path).model_dump(mode="json", by_alias=True, exclude_unset=True)
        path.with_suffix(".json").write_text(json.dumps(settings) + "\n")


def write_surface(folder):
    with TemporaryDirectory() as scratch:
        facts = {name: sorted(set(part(Path(scratch)))) for name, part in surface.PARTS.items()}
    (folder / "surface.json").write_text(json.dumps(facts, indent=1) + "\n")


if __name__ == "__main__":
    (target := Path(__file__).parent / "releases" / sys.argv[1]).mkdir(parents=True)
    shutil.copy(ROOT / "config/manifests/rbac.yaml", target)
    for write in write_topics, write_policies, write_surface:
        write(target)
