"""Applies journal entries to an engine. A live run also decides this way, from the entries that it writes."""

from pydantic import ValidationError

from connectors.logs.records import WITH_OBJECT, Record
from streams.allocation import Engine, Event
from streams.descheduler.proposal import read_proposal
from streams.descheduler.review import review
from streams.journal import entries
from streams.journal.complaints import complaint
from streams.model import ClusterObject, Decision, Invalid, Json, Pod, Policy
from streams.model.events import BindFailed, EvictFailed, end_of, object_event
from streams.model.fields import integer, mapping, shown, text
from streams.model.instants import read_time
from streams.model.objects import OBJECT_KINDS
from streams.model.pod import metadata_text, shared_pod
from streams.topology.join import joined
from streams.topology.row import NodeRow

OUTCOME_FIELDS = {"bind-failed": ("uid", "decision"), "evict-failed": ("uid", "plan")}


class Player:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.error = ""  # the complaint about the latest entry's object, if it could not be read

    def play_live(self, record: Record) -> list[Decision]:
        """For an entry that has yet to be written. A tick is bounded by its work, and the entry gets where it ended."""
        if record.type != entries.TICK or not record.entry:
            return self.play(record)
        decisions = self.engine.tick(read_time(record.time, "time"), record.entry["limit"])
        if cycles := self.engine.cut_after:
            record.entry["cycles"] = cycles
        return decisions

    def play(self, record: Record) -> list[Decision]:
        """Raises Invalid for an entry that cannot be played."""
        entry, self.error = record.entry or {}, ""
        if entries.NOT_PLAYED in entry:
            return []
        if record.type == entries.TICK:
            limit, cycles = (integer(entry.get(key), key) for key in ("limit", "cycles"))
            return self.engine.tick(read_time(record.time, "time"), limit, cycles)
        if record.type == entries.PROPOSAL:
            return review(self.engine, read_proposal(entry.get("proposal")), read_time(record.time, "time"))
        if event := self._event(record):
            if record.type != "DELETED" and (error := _error_in(event, record.item)):
                self.error = complaint(record.item, error)
            self.engine.apply(event)
        elif record.type in (entries.POLICY, entries.SNAPSHOT):
            if (policy := recorded_policy(entry)) != self.engine.policy:
                self.engine = self.engine.with_policy(policy)
                self.engine.reconsider()
        elif record.type != entries.ROW:  # A later snapshot only repeats what the engine holds.
            raise Invalid(f"a journal has no entries of type {shown(record.type)}")
        return []

    def _event(self, record: Record) -> Event | None:
        if record.type == entries.OUTCOME:
            outcome = mapping((record.entry or {}).get("outcome"), "outcome")
            uid, time = text(outcome.get("uid"), "uid"), read_time(record.time, "time")
            if outcome.get("type") == "evict-failed":
                return EvictFailed(uid, text(outcome.get("plan"), "plan"), time, outcome.get("refused") is not False)
            return BindFailed(uid, text(outcome.get("decision"), "decision"), time, str(outcome.get("message") or ""))
        if record.type not in WITH_OBJECT:
            return None
        item, deleted = record.item, record.type == "DELETED"
        if item["kind"] == "Pod":
            return end_of(metadata_text(item, "uid"), item, deleted) or shared_pod(item)
        if item["kind"] in OBJECT_KINDS:
            return object_event(item, deleted)
        return joined(self.engine.state.ledger.row_of(metadata_text(item, "name")), item, deleted)


def has_work(engine: Engine, now: int) -> bool:
    return engine.busy or ((timer := engine.next_timer) is not None and timer <= now)


def _error_in(event: Event, item: Json) -> str:
    if isinstance(event, NodeRow):
        part = event.node if item["kind"] == "Node" else event.device
        return part.error if part else ""
    if isinstance(event, Pod):
        return event.error or event.skipped
    return event.error if isinstance(event, ClusterObject) else ""


def recorded_policy(entry: Json) -> Policy:
    try:
        return Policy.model_validate(entry.get("policy"))
    except ValidationError as error:
        raise Invalid(f"the recorded policy is not valid: {error.errors()[0]['msg']}") from None
