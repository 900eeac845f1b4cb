"""Plays journal entries into an engine. A live run decides only by playing what it writes."""

from pydantic import ValidationError

from connectors.logs.records import WITH_OBJECT, Record
from streams.allocation.earmark import Patience
from streams.allocation.engine import Engine
from streams.allocation.intake import Event
from streams.descheduler.proposal import read_proposal
from streams.descheduler.review import review
from streams.journal import entries
from streams.model.decision import Decision
from streams.model.events import BindFailed, EvictFailed, end_of, object_event
from streams.model.fields import Invalid, Json, integer, mapping, shown, text
from streams.model.instants import read_time
from streams.model.objects import OBJECT_KINDS
from streams.model.pod import Pod, metadata_text, read_pod
from streams.model.policy import Policy
from streams.model.stored import Stored
from streams.topology.join import joined
from streams.topology.row import NodeRow

OUTCOME_FIELDS = {"bind-failed": ("uid", "decision"), "evict-failed": ("uid", "plan")}


class Player:
    def __init__(self, policy: Policy, rows: dict[str, Json]) -> None:
        self.engine = Engine(policy, rows)
        self.fault = ""  # why the object of the latest event could not be read

    def play(self, record: Record) -> list[Decision]:
        """Raises Invalid for an entry that cannot be played."""
        entry = record.entry or {}
        if record.type == entries.TICK:
            return self.engine.tick(read_time(record.time, "time"), integer(entry.get("limit"), "limit"))
        if record.type == entries.PROPOSAL:
            return review(self.engine, read_proposal(entry.get("proposal")), read_time(record.time, "time"))
        if event := self._event(record):
            self.fault = event.fault if isinstance(event, Pod | Stored) else ""
            self.engine.apply(event)
        elif record.type in (entries.POLICY, entries.SNAPSHOT):
            if (policy := recorded_policy(entry)) != self.engine.policy:
                self._change_to(policy)
        elif record.type != entries.ROW:  # A later snapshot only repeats what the engine holds.
            raise Invalid(f"a journal has no entries of type {shown(record.type)}")
        return []

    def _change_to(self, policy: Policy) -> None:
        """What was refused or held under the old policy is looked at again."""
        self.engine = self.engine.under(policy)
        state = self.engine.state
        for uid in sorted(uid for uid, each in state.earmarks.items() if not state.is_ours(each.pod)):
            state.release_earmark(uid)
        for waiting in state.waiting():
            state.set_entry(waiting._replace(tried=False))
        state.patience, state.holds_stirred = Patience(), bool(state.holds)

    def _event(self, record: Record) -> Event | None:
        if record.type == entries.OUTCOME:
            outcome = mapping((record.entry or {}).get("outcome"), "outcome")
            uid, time = text(outcome.get("uid"), "uid"), read_time(record.time, "time")
            if outcome.get("type") == "evict-failed":
                return EvictFailed(uid, text(outcome.get("plan"), "plan"), time, outcome.get("refused") is not False)
            return BindFailed(uid, text(outcome.get("decision"), "decision"), time)
        if record.type not in WITH_OBJECT:
            return None
        item, deleted = record.item, record.type == "DELETED"
        if item["kind"] == "Pod":
            return end_of(metadata_text(item, "uid"), item, deleted) or read_pod(item)
        if item["kind"] in OBJECT_KINDS:
            return object_event(item, deleted)
        return joined(self.row(metadata_text(item, "name")), item, deleted)

    def row(self, name: str) -> NodeRow:
        account = self.engine.state.ledger.accounts.get(name)
        return account.row if account else NodeRow(name)


def recorded_policy(entry: Json) -> Policy:
    try:
        return Policy.model_validate(entry.get("policy"))
    except ValidationError as error:
        raise Invalid(f"the recorded policy is not valid: {error.errors()[0]['msg']}") from None
