"""The report of `doctor` for a person to read."""

from collections.abc import Iterator

from streams.inspection.words import counted
from topostream.doctor.checks import FAULT, LEVELS, NOTE, OK, UNCHECKED, WARNING
from topostream.doctor.report import Checkup
from topostream.text.layout import Section

_TITLES = {
    "cluster": "Cluster",
    "rights": "Rights",
    "crds": "CRDs and APIs",
    "devices": "Device sources",
    "agents": "What applies our choice",
    "schedulers": "Other schedulers",
    "installations": "Installations",
    "kafka": "Kafka",
    "data": "Data folder on this machine",
}


def doctor_sections(result: Checkup) -> Iterator[Section]:
    for area, title in _TITLES.items():
        lines = []
        for check in sorted(result.checks, key=lambda each: LEVELS.index(each.level)):
            if check.kind.partition("/")[0] == area:
                lines += [(check.level, check.message), *[("", f"-> {check.remedy}")] * bool(check.remedy)]
        yield Section(title, None, lines)
    counts = result.counts
    totals = [counted(counts[level], level) for level in (FAULT, WARNING, NOTE)]
    yield Section("Summary", None, [(f"{', '.join(totals)}, {counts[UNCHECKED]} unchecked, {counts[OK]} ok",)])
