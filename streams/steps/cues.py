"""The clock of a simulation, which travels in the records so that each role may be in another process.

The simulator puts a cue in the sync mark of the pods, and sends no more until the allocation agent's checkpoint says
that it has been followed. The descheduler and the commands read the time from that checkpoint.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Literal

import orjson
from pydantic import TypeAdapter

from connectors.topics.messages import PODS, PROPOSALS, Incoming, Outgoing, json_object, mark_record
from streams.model import Json
from streams.model.instants import format_time

TERM_PREFIX = "simulated-"

Action = Literal[
    "begin",  # forget all that is known
    "wait",  # take the events and the time, and decide nothing
    "decide",  # tick until at rest
    "round",  # deschedule once
    "bind",  # the events are the bindings of our reserves
]

_MARK_KEY = mark_record("Pod", "", False, "").key


@dataclass(frozen=True, slots=True)
class Cue:
    number: int  # It goes on from that of an earlier simulation on the same topics.
    action: Action
    time: int
    simulation: int  # the number of the cue that began it; 0 while the last one is being cleared away
    first_decision: int  # the offset at which its decisions start

    def in_mark(self, term: str, synced: bool) -> Outgoing:
        mark = mark_record("Pod", term, synced, format_time(self.time))
        return mark._replace(value=orjson.dumps(orjson.loads(mark.value or b"") | {"cue": asdict(self)}))


@dataclass(frozen=True, slots=True)
class RoundEnd:
    """The descheduler adds this to its proposal, which it then sends even if it has nothing to tell."""

    cue: int
    is_news: bool
    wake_at: int | None


@dataclass(slots=True)
class Simulated:
    """How far the allocation agent has followed a simulation. It is a part of the checkpoint."""

    cue: Cue
    snapshot_at: int  # by this clock
    round_end: RoundEnd | None = None
    is_done: bool = False
    next_step: int | None = None  # when the engine next has work, even if no event comes
    decisions_made: int = 0

    @property
    def snapshot_age(self) -> int:
        return self.cue.time - self.snapshot_at

    @property
    def awaits_round(self) -> bool:
        return self.cue.action == "round" and not self.round_end

    @property
    def has_work(self) -> bool:
        return not (self.is_done or self.awaits_round)


_CUE, _ROUND_END, _SIMULATED = TypeAdapter(Cue), TypeAdapter(RoundEnd), TypeAdapter(Simulated)


def after(known: Simulated | None, batch: Iterable[Incoming]) -> Simulated | None:
    """Where a simulation stands after this input. A real cluster's mark has no cue, so it gives None."""
    for message in batch:
        if message.key == _MARK_KEY and message.topic == PODS:
            if not (cue := cue_in(message)):
                known = None
            elif not known or cue != known.cue:
                known = Simulated(cue, known.snapshot_at if known else cue.time)
        elif known and known.awaits_round and message.topic == PROPOSALS:
            with suppress(ValueError):  # The allocation agent reports a bad proposal.
                if (end := _ROUND_END.validate_python(json_object(message).get("round"))).cue == known.cue.number:
                    known = replace(known, round_end=end)
    return known


def cue_in(mark: Incoming) -> Cue | None:
    with suppress(ValueError):
        return _CUE.validate_python(json_object(mark).get("cue"))
    return None


def read_simulated(value: Json | None) -> Simulated | None:
    with suppress(ValueError):
        return _SIMULATED.validate_python(value)
    return None
