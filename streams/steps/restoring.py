"""Decides whether a new allocation agent can resume from the stored state, or must rebuild it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from connectors.kubernetes.kinds import DRA_GROUP, WATCHED
from connectors.logs.problems import MAX_DEPTH
from connectors.topics import messages
from connectors.topics.messages import BadMessage, Incoming
from connectors.topics.sizes import USUAL_LIMITS, Limits
from streams.allocation import Engine, is_row_key
from streams.journal.player import Player, recorded_policy
from streams.model import Invalid, Json, Policy
from streams.model.fields import shown
from streams.steps import checkpoint
from streams.steps.checkpoint import POLICY_KEY, Checkpoint, read_checkpoint

INPUTS = (messages.TOPOLOGY, messages.PODS, messages.CLUSTER, messages.OUTCOMES, messages.PROPOSALS)
TOPICS = (*INPUTS, messages.DECISIONS, messages.JOURNAL)

_DRA_KINDS = tuple(kind.name for kind in WATCHED if kind.is_dra)
_QUOTA_KINDS = {kind.bare_name for kind in WATCHED if kind.is_quota}


class Topics(NamedTuple):
    """One partition of each topic, as the agent finds it."""

    state: Mapping[str, Incoming]  # by key
    spans: Mapping[str, range]  # the offsets of each of TOPICS
    first_written: Mapping[str, float]  # the time of the first record of each of INPUTS
    tombstone_retention: float
    limits: Limits = USUAL_LIMITS
    partition: int = 0
    maybe_skipped: Sequence[Incoming] = ()  # the latest record of each key on the `topics_to_check`
    snapshot_bytes: float = float("inf")  # of journal entries, after which a snapshot is due
    purged_before: Mapping[str, int] = MappingProxyType({})  # by topic: tombstones before this offset may be gone
    engine: Engine | None = None  # one that has the rows of `state` already


@dataclass(slots=True)
class Restored:
    player: Player
    checkpoint: Checkpoint
    afresh: bool = False  # The state starts empty, whatever the journal holds.
    rereading: bool = False  # The input is read again, and any object that it lacks is deleted.
    orphaned: bool = False  # The binder may never answer the reserves in flight.
    stale_keys: list[str] = field(default_factory=list)
    strays: list[Incoming] = field(default_factory=list)  # records on the state topic that we did not write
    warnings: list[str] = field(default_factory=list)


def topics_to_check(state: Mapping[str, Incoming]) -> tuple[str, ...]:
    """During an upgrade, an agent of an earlier release may have read past objects that it had no use for."""
    with suppress(KeyError, BadMessage, Invalid):
        if not (saved := read_checkpoint(messages.json_object(state[checkpoint.KEY]))).reads_dra:
            return messages.CLUSTER, messages.TOPOLOGY
        if not saved.reads_quotas:
            return (messages.CLUSTER,)
    return ()


def restore(policy: Policy, topics: Topics, now: int) -> Restored:
    ours = {key: each for key, each in topics.state.items() if is_row_key(key) or key in (checkpoint.KEY, POLICY_KEY)}
    try:
        found = _saved(ours, topics, now) if ours else _afresh(policy, topics)
    except Invalid as error:
        found = _afresh(policy, topics)
        found.stale_keys = sorted(ours)
        found.warnings = [f"the state cannot be read ({error}); rebuilding it from the input topics"]
    found.strays = [each for key, each in topics.state.items() if key not in ours]
    saved, spans = found.checkpoint, topics.spans
    saved.offsets = {topic: max(saved.offsets.get(topic, 0), spans[topic].start) for topic in INPUTS}
    saved.decisions_end, saved.object_limit = spans[messages.DECISIONS].stop, topics.limits.item
    saved.reads_dra = saved.reads_quotas = True
    if not spans[messages.JOURNAL]:
        saved.snapshot_at = 0
    return found


def _afresh(policy: Policy, topics: Topics) -> Restored:
    """Starts with an empty state. If a forgotten reserve is still bound, the binder's own check protects it."""
    ends = {topic: span.stop for topic, span in topics.spans.items()}
    answers = {topic: ends[topic] for topic in (messages.OUTCOMES, messages.PROPOSALS)}
    engine = Engine(policy, decisions_made=ends[messages.DECISIONS])  # Ids go on from there, so none is used twice.
    found = Restored(Player(engine), Checkpoint(answers), afresh=True)
    if ends[messages.JOURNAL]:
        found.warnings.append("the state is gone; rebuilding it from the input topics")
    return found


def saved_row(message: Incoming, limits: Limits) -> Json:
    if len(message.value or b"") > limits.record:
        raise Invalid(f"the saved row {shown(message.key)} is larger than max.message.bytes now allows")
    try:
        row = messages.json_object(message, MAX_DEPTH)
    except BadMessage as error:
        raise Invalid(f"the saved row {shown(message.key)} is {error}") from None
    if not row:
        raise Invalid(f"the saved row {shown(message.key)} is empty")
    return row


def saved_policy(row: Json | None) -> Policy:
    return recorded_policy(row or {"policy": {}})


def _saved(state: Mapping[str, Incoming], topics: Topics, now: int) -> Restored:
    wanted = state.keys() & {checkpoint.KEY} if topics.engine else state
    rows = {key: saved_row(state[key], topics.limits) for key in wanted}
    saved, recorded = read_checkpoint(rows.pop(checkpoint.KEY, None)), rows.pop(POLICY_KEY, None)
    if not (rows or topics.engine):
        raise Invalid("its rows are missing")
    found, spans = Restored(Player(topics.engine or Engine(saved_policy(recorded), rows)), saved), topics.spans

    anew = [topic for topic in INPUTS if _is_made_anew(topic, saved, topics)]
    for topic in anew:
        saved.offsets[topic] = 0
    # Deletions may have been compacted away unread.
    is_old = (
        not saved.caught_up_at
        or now - saved.caught_up_at > topics.tombstone_retention
        or any(saved.offsets.get(topic, 0) < offset for topic, offset in topics.purged_before.items())
        or {*anew} - {messages.OUTCOMES, messages.PROPOSALS}
    )
    if is_old and saved.caught_up_at:
        found.warnings.append("the checkpoint is older than the input topics; reading them again from their start")
    has_skipped = any(_was_skipped(each, saved) for each in topics.maybe_skipped)
    if is_old or has_skipped or 0 < saved.object_limit < topics.limits.item:  # What was too large may fit now.
        found.rereading, saved.synced, saved.caught_up_at = True, {}, 0
        saved.offsets |= dict.fromkeys((messages.TOPOLOGY, messages.PODS, messages.CLUSTER), 0)
    has_expired = saved.offsets.get(messages.OUTCOMES, 0) < spans[messages.OUTCOMES].start
    if messages.OUTCOMES in anew or has_expired or spans[messages.DECISIONS].stop < saved.decisions_end:
        found.orphaned = True
        found.warnings.append("decisions or outcomes have been lost; deciding again about the pods not yet bound")
    return found


def _was_skipped(message: Incoming, saved: Checkpoint) -> bool:
    is_unknown = (not saved.reads_dra and _is_dra(message)) or (not saved.reads_quotas and _is_quota(message))
    return is_unknown and message.offset < saved.offsets.get(message.topic, 0)


def _is_quota(message: Incoming) -> bool:
    """A mark counts too, since without it we would not wait for the list that it announces."""
    return any(f'"{name}'.encode() in (message.value or b"") for name in _QUOTA_KINDS)


def _is_dra(message: Incoming) -> bool:
    """It may take another record for one of DRA, which only costs a rereading."""
    is_mark = messages.is_mark(message.key) and message.key.endswith(_DRA_KINDS)
    return is_mark or f'"{DRA_GROUP}/'.encode() in (message.value or b"")


def _is_made_anew(topic: str, saved: Checkpoint, topics: Topics) -> bool:
    """Whether a topic was deleted and recreated. If it has grown past the checkpoint, its first record's time tells."""
    span, read = topics.spans[topic], saved.written_at.get(topic)
    is_later = read is not None and not span.start and topics.first_written.get(topic, 0) > read
    return is_later or saved.offsets.get(topic, 0) > span.stop
