"""What `audit` would list, as of the time that the page shows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple

from streams.allocation import Engine
from streams.inspection.auditor import Finding, finding_of
from streams.inspection.flaws import DELETED_DEVICE, FAULTS, OF_TEAMS, STRANDED, SUSPECT_DEVICE, UNKNOWN_NODE, Flaw
from streams.inspection.gaps import gaps_on
from streams.inspection.quota_checks import quota_flaws
from streams.inspection.suspect_log import suspect_flaws
from streams.model import Json
from streams.model.instants import read_time
from topostream.text.audit import TITLES

_TITLES = TITLES | {
    UNKNOWN_NODE: ("Pods on unknown nodes", "see whether those Nodes were deleted"),
    DELETED_DEVICE: ("Deleted Devices", "see to the agent that publishes them"),
}
_RANKS = {kind: rank for rank, kind in enumerate(_TITLES)}


class Findings(NamedTuple):
    shown: list[Finding]  # of the cluster as the map has it
    recorded: list[Finding]  # those that only the log's own bindings have, if the map is of a replay
    problems: Sequence[str]  # the first of them
    problem_count: int

    def counts(self) -> Json:
        every = *self.shown, *self.recorded
        faults = Counter("past_faults" if each.until else "faults" for each in every if each.kind in FAULTS)
        return {
            "findings": len(every),
            "faults": faults["faults"],
            "past_faults": faults["past_faults"],
            "problem_count": self.problem_count,
        }

    def listed(self, finds: Callable[[str], bool], page: slice) -> Json:
        every = [(each, False) for each in self.shown] + [(each, True) for each in self.recorded]
        counts = Counter(each.kind for each, _ in every)
        found = sorted((pair for pair in every if finds(_words(pair[0]))), key=lambda pair: _order(pair[0]))
        return {
            "kinds": [
                {"kind": kind, "title": title, "advice": advice, "count": counts[kind], "is_fault": kind in FAULTS}
                for kind, (title, advice) in _TITLES.items()
                if counts[kind]
            ],
            "total": len(found),
            "findings": [
                asdict(each) | {"since": _since(each), "only_recorded": recorded} for each, recorded in found[page]
            ],
            "problems": self.problems,
            "problem_count": self.problem_count,
        }


class FindingLog:
    """The findings of a whole log, to be read as of any time."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self._spans = [
            (read_time(each.since, "since"), read_time(each.until, "until") if each.until else None, each)
            for each in findings
        ]

    def at(self, now: int) -> list[Finding]:
        begun = ((until, each) for since, until, each in self._spans if since <= now)
        return [each if until is None or until <= now else replace(each, until=None) for until, each in begun]


def with_the_untimed(followed: list[Finding], engine: Engine, stranded: Iterable[tuple[str, Flaw]]) -> list[Finding]:
    """Adds the kinds that are looked for only when asked, and so have no `since`."""
    return followed + [finding_of(node, flaw, "") for node, flaw in (*stranded, *_untimed(followed, engine))]


def beyond(shown: list[Finding], recorded: list[Finding]) -> list[Finding]:
    def identity(each: Finding) -> tuple[object, ...]:
        return each.kind, each.node, each.pods, each.devices, each.node or each.message

    known = set(map(identity, shown)) if recorded else ()
    return [each for each in recorded if identity(each) not in known]


def _untimed(followed: list[Finding], engine: Engine) -> Iterator[tuple[str, Flaw]]:
    state, suspected = engine.state, {each.node for each in followed if each.kind == SUSPECT_DEVICE}
    yield from (("", flaw) for flaw in quota_flaws(state))
    yield from ((name, flaw) for name, node in state.ledger.nodes.items() for flaw in gaps_on(node))
    for name in state.suspects.keys() - suspected:
        yield from ((name, flaw) for flaw, _ in suspect_flaws(state.suspects[name]))


def _since(finding: Finding) -> str | None:
    """An audit looks for some kinds only at the end, so their time is not when they began."""
    return None if finding.kind in (STRANDED, *OF_TEAMS) else finding.since or None


def _words(finding: Finding) -> str:
    return "\n".join((finding.kind, finding.node, *finding.pods, *finding.devices, finding.message)).lower()


def _order(finding: Finding) -> tuple[object, ...]:
    """A long list of flaws that have passed must not bury those that last."""
    has_passed = bool(finding.until)
    return has_passed and finding.kind not in FAULTS, _RANKS[finding.kind], has_passed, finding.node, finding.pods
