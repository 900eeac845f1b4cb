"""The engine's state as rows that can be saved as they change. A key is TABLE/NAME.

Rows hold Kubernetes objects rather than our types, so that they outlive changes to the code.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict

import orjson

from streams.allocation.earmark import Earmark, Patience
from streams.allocation.entry import Entry, Failures, Role, Undo
from streams.allocation.gangs.roster import History
from streams.allocation.grant import Grant
from streams.allocation.packing.mix import Kind, Mix
from streams.allocation.plan import Hold, Rounds
from streams.allocation.queue import Retry
from streams.allocation.state import State
from streams.model.fields import Invalid, Json, integer, shown
from streams.model.objects import read_object
from streams.model.pod import read_pod
from streams.model.pools import DEFAULT_POOL
from streams.topology.row import NodeRow

FORMAT_VERSION = 1

ENGINE_KEY = "engine"

_TABLES = (
    *(ENGINE_KEY, "rounds", "mix", "node", "pod", "undo", "hold"),
    *("earmark", "shield", "gang", "object", "eviction", "kind"),
)


def is_row_key(key: str) -> bool:
    return key.partition("/")[0] in _TABLES


def take_changed_rows(state: State) -> dict[str, Json | None]:
    """The rows that changed since the last call. None deletes a row."""
    return {key: row_of(state, key) for key in (*sorted(state.take_changed_keys()), ENGINE_KEY)}


def all_rows(state: State) -> dict[str, Json]:
    return {key: row for key in all_keys(state) if (row := row_of(state, key))}


def all_keys(state: State) -> list[str]:
    tables: dict[str, Iterable[str]] = {
        "node": state.ledger.accounts,
        "pod": state.entries,
        "undo": state.undos,
        "hold": state.holds,
        "earmark": state.earmarks,
        "shield": state.shields,
        "gang": state.gangs.histories,
        "object": state.catalog.objects,
        "eviction": state.last_evictions,
        "kind": state.learner.weights,
    }
    return [ENGINE_KEY, "rounds", "mix", *(f"{table}/{name}" for table, members in tables.items() for name in members)]


def load_rows(state: State, rows: Mapping[str, Json | None], skip_damaged: bool = False) -> None:
    """All the rows of a state, or those that have changed. Raises Invalid if they cannot be read."""
    if rows and (version := (rows.get(ENGINE_KEY) or {}).get("v")) != FORMAT_VERSION:
        raise Invalid(f"the saved state has format {str(version)[:20]}; this release reads format {FORMAT_VERSION}")
    apply_rows(state, rows, skip_damaged)
    # Loading marks every gang. If any was marked before, looking at them all has the same effect.
    if not (rows.get(ENGINE_KEY) or {}).get("gangs_changed"):
        state.gangs.changed.clear()


def apply_rows(state: State, rows: Mapping[str, Json | None], skip_damaged: bool = False) -> None:
    """For rows of this release's format."""
    # Old holds go first, since dropping one puts its claimant back in the queue.
    for key in rows:
        if key.startswith("hold/"):
            _drop_row(state, key)
    for key, row in rows.items():
        try:
            _load_row(state, key, row) if row else _drop_row(state, key)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            if not skip_damaged:
                raise Invalid(f"the saved row {shown(key)} is damaged ({error!r})") from None
    state.changed_keys.clear()


def row_of(state: State, key: str) -> Json | None:
    table, _, name = key.partition("/")
    if table == "node" and (account := state.ledger.accounts.get(name)) and account.row.node:
        return account.row.to_dict()
    if table == "pod" and (entry := state.entries.get(name)):
        return {
            "object": orjson.loads(entry.pod.source),
            "grant": entry.grant and entry.grant._asdict(),
            "decision": entry.decision,
            "reserved_at": entry.reserved_at,
            "failures": entry.failures._asdict() if entry.failures.total else None,
            "tried": entry.tried,
            "causes": None if entry.causes is None else sorted(entry.causes),
            "held_until": entry.held_until,
            "waiting_since": entry.waiting_since,
            "restless": entry.restless,
            "role": entry.role.value,
        }
    if table == "undo" and (undo := state.undos.get(name)):
        return undo._asdict() | {"grant": undo.grant._asdict()}
    if table == "hold" and (hold := state.holds.get(name)):
        plain = {"pod": orjson.loads(hold.pod.source), "forerunners": list(hold.forerunners)}
        return hold._asdict() | plain | {"grant": hold.grant and hold.grant._asdict()}
    if table == "earmark" and (earmark := state.earmarks.get(name)):
        plain = {"pod": orjson.loads(earmark.pod.source), "blockers": list(earmark.blockers)}
        return earmark._asdict() | plain | {"grant": earmark.grant._asdict()}
    if table == "shield" and name in state.shields:
        return {"until": state.shields[name]}
    if table == "gang" and name in state.gangs.histories:
        history = state.gangs.histories[name]
        return history._asdict() | {"partners": list(history.partners)}
    if table == "object" and (item := state.catalog.objects.get(name)):
        return {"object": orjson.loads(item.source)}
    if table == "eviction" and name in state.last_evictions:
        return {"time": state.last_evictions[name]}
    if table == "rounds" and state.rounds != Rounds():
        return {"latest": state.rounds.latest, "dry_plans": list(state.rounds.dry_plans)}
    if table == "kind" and name in state.learner.weights:
        return {"weight": state.learner.weights[name]}
    if table == "mix" and state.learner.mix != Mix():
        return state.learner.mix.to_dict()
    if table == ENGINE_KEY:
        retry = state.queue.retry
        saved = asdict(retry) | {"nodes": sorted(retry.nodes), "reached": list(retry.reached or ())}
        counts = {"decisions": state.decisions_made, "seen": state.learner.seen, "revise_at": state.learner.revise_at}
        return {
            "v": FORMAT_VERSION,
            **counts,
            "retry": saved,
            "stirred": state.holds_stirred,
            "gangs_changed": bool(state.gangs.changed),
            "patience": state.patience._asdict(),
        }
    return None


def _load_row(state: State, key: str, row: Json) -> None:
    table, _, name = key.partition("/")
    grant = Grant(**row["grant"]) if row.get("grant") else None
    if table == "node":
        state.set_node(NodeRow.from_dict(row))
    elif table == "pod":
        causes, failed = None if row["causes"] is None else frozenset(row["causes"]), row["failures"]
        failures = Failures(failed["total"], tuple(failed["nodes"]), failed["retry_at"]) if failed else Failures()
        reserve = grant, row["decision"], row["reserved_at"]
        queued = row.get("waiting_since"), row.get("restless", False), Role(row.get("role", Role.TOGETHER))
        state.set_entry(
            Entry(read_pod(row["object"]), *reserve, failures, row["tried"], causes, row["held_until"], *queued)
        )
    elif table == "undo":
        state.add_undo(
            Undo(row["pod"], row["uid"], row["reason"], Grant(**row["grant"]), row.get("pool", DEFAULT_POOL))
        )
    elif table == "hold":
        terms = row["plan"], row["until"], row["claimant"], tuple(row["forerunners"]), row.get("preempted", False)
        state.set_hold(Hold(read_pod(row["pod"]), row["source"], grant, *terms))
    elif table == "earmark":
        parts: Json = {"pod": read_pod(row["pod"]), "grant": grant, "blockers": tuple(row["blockers"])}
        state.set_earmark(Earmark(**row | parts))
    elif table == "shield":
        state.set_shield(name, row["until"])
    elif table == "gang":
        state.set_history(name, History(**row)._replace(partners=tuple(row["partners"])))
    elif table == "object":
        state.set_object(read_object(row["object"]))
    elif table == "eviction":
        state.set_last_eviction(name, row["time"])
    elif table == "rounds":
        state.set_rounds(Rounds(row["latest"], tuple(row["dry_plans"])))
    elif table == "kind":
        state.learner.weights[Kind.from_text(name).to_text()] = integer(row["weight"], "weight")
    elif table == "mix":
        state.learner.mix = Mix.from_dict(row)
    elif table == ENGINE_KEY:
        retry = row["retry"]
        state.learner.seen, state.learner.revise_at = row.get("seen", 0), row.get("revise_at", 1)
        state.decisions_made, state.holds_stirred = row["decisions"], row["stirred"]
        state.queue.retry = Retry(**retry | {"nodes": set(retry["nodes"]), "reached": tuple(retry["reached"]) or None})
        state.patience = Patience(**row.get("patience", {}))


def _drop_row(state: State, key: str) -> None:
    table, _, name = key.partition("/")
    drops: dict[str, Callable[[str], object]] = {
        "node": lambda name: state.set_node(NodeRow(name)),
        "pod": state.drop_entry,
        "undo": state.drop_undo,
        "hold": state.drop_hold,
        "earmark": state.drop_earmark,
        "shield": state.drop_shield,
        "gang": lambda name: state.set_history(name, History()),
        "object": state.drop_object,
        "eviction": state.drop_last_eviction,
        "rounds": lambda _: state.set_rounds(Rounds()),
        "kind": lambda name: state.learner.weights.pop(name, None),
        "mix": lambda _: setattr(state.learner, "mix", Mix()),
    }
    if table in drops:
        drops[table](name)
