"""One step of the allocation agent, with no I/O: input messages in, one transaction's records out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import orjson

from connectors.kubernetes.oversize import why_too_large
from connectors.logs.records import Record, as_record
from connectors.topics import messages
from connectors.topics.messages import BadMessage, Incoming, Outgoing
from streams.allocation import DECISIONS_PER_TICK, Engine, pods_among
from streams.descheduler.proposal import Proposal, read_proposal
from streams.inspection.estimates.lengths import may_know_ends
from streams.journal import entries
from streams.journal.player import OUTCOME_FIELDS, Player, has_work
from streams.model import Decision, Invalid, Json, Policy
from streams.model.ecosystem.quotas import QUOTA_READERS
from streams.model.fields import dig
from streams.model.instants import SECOND, format_time
from streams.model.objects import kind_of, stub
from streams.steps import checkpoint, cues, heartbeats
from streams.steps.checkpoint import POLICY_KEY
from streams.steps.restoring import INPUTS, Topics, restore
from streams.steps.row_slices import SliceEvents, slices_in

SNAPSHOT_INTERVAL = 6 * 3600 * SECOND

_FEW_DECISIONS = 4
_ENTRY_BYTES = 128  # what a journal entry adds to a row and its key
_GRANT_TOO_LARGE = "The devices and volumes that were chosen for the pod are too many for one record of a topic."


@dataclass(slots=True)
class Transaction:
    time: str
    records: list[Outgoing] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    has_news: bool = True  # False if it took nothing but heartbeats


class Allocator:
    def __init__(self, policy: Policy, topics: Topics, now: int) -> None:
        self.policy = policy  # It may be set between two steps.
        self._restored = restored = restore(policy, topics, now)
        self._player, self.checkpoint, self.warnings = restored.player, restored.checkpoint, restored.warnings
        self._ends = {topic: topics.spans[topic].stop for topic in INPUTS}
        self._limits, self._partition = topics.limits, topics.partition
        self._snapshot_bytes = topics.snapshot_bytes
        self._too_large: set[str] = set()  # the keys of the rows that have been reported
        self._announced = False
        self._proposal: Proposal | None = None  # only the latest is kept; if it is lost, the next round makes another
        known = self.engine.state
        self._slices = SliceEvents(known.objects, topics.limits)
        uids = known.pods, known.gangs.successes, known.objects.by_uid
        self._unconfirmed_uids = set[str]().union(*uids) if restored.rereading else set()
        self._unconfirmed_nodes = set(known.ledger.nodes if restored.rereading else ())

    @property
    def engine(self) -> Engine:
        return self._player.engine

    @property
    def ready(self) -> bool:
        """Whether every kind is in sync. Nothing is decided on a partial view of the cluster."""
        offsets = self.checkpoint.offsets
        return self.checkpoint.all_synced and all(offsets[topic] >= end for topic, end in self._ends.items())

    @property
    def has_slices(self) -> bool:
        return bool(self.engine.state.ledger.claims.pools.slices)

    def next_step(self) -> int | None:
        """When to step even if no input comes."""
        if not self._announced or self.policy != self.engine.policy:
            return 0
        if simulated := self.checkpoint.simulated:
            return 0 if self.ready and simulated.has_work else None
        return (0 if self.engine.busy else self.engine.next_timer) if self.ready else None

    def begin(self, batch: Sequence[Incoming], now: int) -> Transaction:
        saved = self.checkpoint
        saved.time = now = max(now, saved.time + 1)
        before = saved.simulated
        unread = (each for each in batch if each.offset >= saved.offsets[each.topic])
        simulated = saved.simulated = cues.after(before, unread)
        out = Transaction(format_time(simulated.cue.time if simulated else now))
        if simulated and simulated is not before and simulated.cue.action == "begin":
            self._forget(out)
        self._announce(out, now)
        out.has_news = bool(out.records) or not all(map(heartbeats.is_heartbeat, batch))
        for message in batch:
            if message.offset >= saved.offsets[message.topic]:
                saved.offsets[message.topic] = message.offset + 1
                saved.written_at[message.topic] = max(message.timestamp, saved.written_at.get(message.topic, 0))
                try:
                    self._take(out, message)
                except BadMessage as error:
                    out.records.append(messages.dead_letter(message, str(error), out.time))
        return out

    def finish(self, out: Transaction) -> None:
        """Decides, and adds the changed rows to the transaction."""
        saved = self.checkpoint
        if self.ready:
            saved.caught_up_at, saved.heard_at = saved.time, heartbeats.last_heard(saved)
            self._end_unconfirmed(out)
            if saved.simulated:
                if saved.simulated.has_work:
                    self._follow(out, saved.simulated)
            elif out.has_news or not saved.idle or has_work(self.engine, saved.time):  # Else the journal gets nothing.
                self._tick(out)
                self._review(out)
        for decision in out.decisions:
            self._publish(out, decision)
        saved.idle = self.ready and not self.engine.busy
        saved.knows_ends = may_know_ends(self.engine.state)

        saved.decisions_end += len(out.decisions)
        rows = self.engine.rows.take_changed() | {checkpoint.KEY: saved.to_dict()}
        for key, row in rows.items():
            out.records.append(Outgoing(messages.STATE, key, self._stored(out, key, row) if row else None))

    def _tick(self, out: Transaction) -> None:
        """A new kind of claim is searched on every node, which may take seconds. So a step takes few of those."""
        if not self.has_slices:
            self._play(out, entries.TICK, limit=DECISIONS_PER_TICK)
            return
        counters = self.engine.counters
        enough = counters.nodes_scored + max(DECISIONS_PER_TICK, 2 * len(self.engine.state.ledger.nodes))
        for _ in range(DECISIONS_PER_TICK // _FEW_DECISIONS):
            self._play(out, entries.TICK, limit=_FEW_DECISIONS)
            if not self.engine.busy or counters.nodes_scored >= enough:
                break

    def _review(self, out: Transaction) -> None:
        if self._proposal and not self.engine.busy:
            self._play(out, entries.PROPOSAL, proposal=self._proposal.to_dict())
            self._proposal = None

    def _follow(self, out: Transaction, simulated: cues.Simulated) -> None:
        """Ticks only where a replay would. Elsewhere the journal's readers are shown that time has passed."""
        now, decides = simulated.cue.time, simulated.cue.action == "decide"
        if simulated.round_end and simulated.round_end.is_news:
            self._review(out)
        elif decides and has_work(self.engine, now):
            self._tick(out)
        else:
            self._note(out, entries.TICK)
        engine, self._proposal = self.engine, None
        simulated.is_done = not (decides and has_work(engine, now))
        simulated.next_step = now if engine.busy else engine.next_timer
        simulated.decisions_made = engine.state.decisions_made

    def _forget(self, out: Transaction) -> None:
        """A simulation starts with a new engine, as a replay does."""
        old, self._player = self.engine, Player(Engine(self.policy))
        self.engine.rows.mark_changed({*old.rows.all_keys(), *old.state.changed_keys})
        self._slices = SliceEvents(self.engine.state.objects, self._limits)
        self._snapshot(out, afresh=True)
        self._store_policy(out)

    def _publish(self, out: Transaction, decision: Decision) -> None:
        """The writer shortens a decision that is too large. A reserve cannot be shortened, so it fails like a bind."""
        record = Outgoing(messages.DECISIONS, decision.uid, decision.to_json())
        if decision.type == "reserve" and not self._limits.admit(record):
            self._report(out, record, f"the reserve of {decision.pod} is too large for the topics; the pod waits")
            self._take_outcome(out, {"type": "bind-failed", "uid": decision.uid, "decision": decision.id})
            no_grant: Json = dict.fromkeys(("node", "devices", "alignment", "volumes", "claims", "claim_uids"))
            refusal = replace(decision, type="unschedulable", message=_GRANT_TOO_LARGE, rejections={}, **no_grant)
            record = record._replace(value=refusal.to_json())
        out.records.append(record)

    def _stored(self, out: Transaction, key: str, row: Json) -> bytes:
        """A row that is too large is stored empty. This agent has it in memory, and the next one rebuilds the state."""
        value = orjson.dumps(row)
        if len(key) + len(value) + _ENTRY_BYTES <= self._limits.record:
            return value
        if key not in self._too_large:
            self._too_large.add(key)
            cause = f"the row {key} is too large for the topics; the next worker may have to rebuild the state"
            self._report(out, Outgoing(messages.STATE, key, value), cause)
        return b"{}"

    def _report(self, out: Transaction, unsent: Outgoing, cause: str) -> None:
        """The record was never on its topic, so its dead letter has the offset -1."""
        message = Incoming(unsent.topic, -1, unsent.key or "", unsent.value, partition=self._partition)
        out.records.append(messages.dead_letter(message, cause, out.time))

    def _announce(self, out: Transaction, now: int) -> None:
        """Writes a snapshot. A journal can be replayed from any snapshot, so its oldest entries may expire."""
        is_first, self._announced, restored = not self._announced, True, self._restored
        if is_first:
            stale = (*restored.stale_keys, *(each.key for each in restored.strays))
            out.records += (Outgoing(messages.STATE, key, None) for key in stale)
            out.records += (messages.dead_letter(each, "not a row of the state", out.time) for each in restored.strays)
        saved = self.checkpoint
        age = max(now - saved.snapshot_at, saved.simulated.snapshot_age if saved.simulated else 0)
        if is_due := (age >= SNAPSHOT_INTERVAL or saved.journal_bytes >= self._snapshot_bytes):
            self._snapshot(out, afresh=is_first and restored.afresh)
        if (is_first and not is_due) or self.policy != self.engine.policy:
            self._play(out, entries.POLICY, policy=_written(self.policy))
        elif not is_first:
            return
        self._store_policy(out)
        if is_first and restored.orphaned:
            self._give_up_grants(out)

    def _snapshot(self, out: Transaction, afresh: bool) -> None:
        saved, rows = self.checkpoint, self.engine.rows.all()
        flags: Json = {"afresh": True} if afresh else {}
        if simulated := saved.simulated:
            flags["simulation"], simulated.snapshot_at = simulated.cue.simulation, simulated.cue.time
        self._play(out, entries.SNAPSHOT, policy=_written(self.engine.policy), rows=len(rows), **flags)
        for key, row in rows.items():
            kept = row if self._stored(out, key, row) != b"{}" else {}
            self._play(out, entries.ROW, key=key, row=kept, **(self._binding_in(key) if simulated and kept else {}))
        saved.snapshot_at, saved.journal_bytes = saved.time, 0

    def _binding_in(self, key: str) -> Json:
        """A reader that starts at a simulation's snapshot has missed the bindings, and the rows do not have them."""
        for uid in pods_among([key]):
            if grant := self.engine.state.pods[uid].grant:
                return {"binding": {"node": grant.node, "devices": grant.devices}}
        return {}

    def _store_policy(self, out: Transaction) -> None:
        """It is for the next owner, and so that readers of the state get this engine's answers."""
        out.records.append(Outgoing(messages.STATE, POLICY_KEY, orjson.dumps({"policy": _written(self.policy)})))

    def _give_up_grants(self, out: Transaction) -> None:
        for uid, entry in sorted(self.engine.state.pods.items()):
            if entry.grant and not entry.pod.node:
                self._take_outcome(out, {"type": "bind-failed", "uid": uid, "decision": entry.decision})

    def _note(self, out: Transaction, entry_type: str, **fields: object) -> None:
        value = orjson.dumps(entries.entry(entry_type, out.time, **fields) | {entries.NOT_PLAYED: True})
        out.records.append(Outgoing(messages.JOURNAL, None, value))
        self.checkpoint.journal_bytes += len(value)

    def _play(self, out: Transaction, entry_type: str, **fields: object) -> None:
        entry = entries.entry(entry_type, out.time, **fields)
        record = as_record(messages.JOURNAL, 0, entry)
        if not isinstance(record, Record):
            raise BadMessage("it holds an object of a kind that we do not use")
        out.decisions += self._player.play_live(record)
        out.records.append(Outgoing(messages.JOURNAL, None, value := orjson.dumps(entry)))
        self.checkpoint.journal_bytes += len(value)

    def _take(self, out: Transaction, message: Incoming) -> None:
        size, limits = len(message.value or b""), self._limits
        if message.topic == messages.OUTCOMES:
            outcome = messages.json_object(message)
            self._take_outcome(out, outcome if size <= limits.item else limits.shortened(outcome))
        elif message.topic == messages.PROPOSALS:
            if size > limits.item:
                raise BadMessage("the proposal is too large for the journal")
            try:
                self._proposal = read_proposal(messages.json_object(message))
            except Invalid as error:
                raise BadMessage(str(error)) from None
        elif messages.is_mark(message.key):
            self.checkpoint.note(messages.read_mark(message))
        elif message.topic == messages.TOPOLOGY:
            self._take_row(out, message)
        elif message.value is None:
            self._end(out, message.key)
        elif self.checkpoint.simulated and self._confirms(self.checkpoint.simulated, message.key):
            self._note(out, "MODIFIED", object=limits.fit_item(messages.watch_event(message).item, size))
        else:
            record = messages.watch_event(message)
            self._play(out, record.type, object=(item := limits.fit_item(record.item, size)))
            self._unconfirmed_uids.discard(message.key)
            # Each partition has every quota, so the `TeamReporter` of only one names an unreadable one.
            if (complaint := self._player.error) and (why_too_large(item) or kind_of(item) not in QUOTA_READERS):
                known = self.engine.state.pods.get(message.key)
                if why_too_large(item) and known and not known.pod.node and not known.grant:
                    self._end(out, message.key)  # Its earlier version would be placed, and then fence its node.
                raise BadMessage(complaint)

    def _confirms(self, simulated: cues.Simulated, uid: str) -> bool:
        """In a simulation, as in a replay, a reserve is the binding. An event for it would have more pods retried."""
        return simulated.cue.action == "bind" and bool((info := self.engine.state.pods.get(uid)) and info.grant)

    def _take_row(self, out: Transaction, message: Incoming) -> None:
        size, limits = len(message.value or b""), self._limits
        row = {} if message.value is None else messages.json_object(message, messages.ROW_DEPTH)
        slices = slices_in(message.key, row)
        for event_type, item in list(self._node_events(message, row)):
            # The row may be from before the limit was lowered.
            fitting = item if size <= limits.item else limits.fit_item(item, len(orjson.dumps(item)))
            self._play(out, event_type, object=fitting)
        for event_type, item in self._slices.leading_to(message.key, slices, self.engine.state.objects):
            self._play(out, event_type, object=item)
            if complaint := self._player.error:
                out.records.append(messages.dead_letter(message, complaint, out.time))
        self._unconfirmed_nodes.discard(message.key)
        self._unconfirmed_uids.difference_update(slices)

    def _take_outcome(self, out: Transaction, outcome: Json) -> None:
        needed = OUTCOME_FIELDS.get(str(outcome.get("type")))
        if not needed or not all(isinstance(outcome.get(key), str) for key in needed):
            raise BadMessage("not an outcome")
        self._play(out, entries.OUTCOME, outcome=outcome)

    def _node_events(self, message: Incoming, row: Json) -> Iterator[tuple[str, Json]]:
        """The Node and Device events that bring the engine's row to this one."""
        name = message.key
        for part, kind in (("node", "Node"), ("device", "Device")):
            item = row.get(part)
            is_ours = dig(item, "kind") == kind and dig(item, "metadata", "name") == name
            if message.value is not None and not (part in row and (is_ours or item in (None, {}))):
                raise BadMessage(f"not the topology row of {name}")
        node, device, known = row.get("node"), row.get("device"), self.engine.state.ledger.row_of(name).to_dict()
        # A row cannot return to never having had a Device, so the node is deleted and added again.
        if known["node"] and (not node or (device is None and known["device"] is not None)):
            yield "DELETED", stub("Node", name)
            known = {"node": None, "device": None}
        if node and node != known["node"]:
            yield "MODIFIED" if known["node"] else "ADDED", node
        if node and device != known["device"]:
            changed = "MODIFIED" if known["device"] else "ADDED"
            yield (changed, device) if device else ("DELETED", stub("Device", name))

    def _end(self, out: Transaction, uid: str) -> None:
        if entry := self.engine.state.pods.get(uid):
            pod = entry.pod
            self._play(out, "DELETED", object=stub("Pod", pod.name, namespace=pod.namespace, uid=uid))
        elif item := self.engine.state.objects.by_uid.get(uid):
            self._play(out, "DELETED", object=orjson.loads(item.source))
        elif uid in self.engine.state.gangs.successes:
            self._play(out, "DELETED", object=stub("Pod", "succeeded", uid=uid))

    def _end_unconfirmed(self, out: Transaction) -> None:
        for uid in sorted(self._unconfirmed_uids):
            self._end(out, uid)
        for name in sorted(self._unconfirmed_nodes):
            self._play(out, "DELETED", object=stub("Node", name))
        self._unconfirmed_uids, self._unconfirmed_nodes = set(), set()


def _written(policy: Policy) -> Json:
    return policy.model_dump(mode="json", by_alias=True)
