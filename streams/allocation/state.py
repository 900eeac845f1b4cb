"""The engine's state, and its form as rows that can be saved as they change.

Rows hold Kubernetes objects rather than our types, so that they outlive changes to the code.
"""

from collections.abc import Iterable, Mapping

import orjson

from streams.allocation.entry import Entry, Failures, Undo
from streams.allocation.grant import Grant
from streams.allocation.ledger import Ledger
from streams.allocation.queue import Queue, Retry
from streams.model.fields import Invalid, Json, shown
from streams.model.pod import Pod, read_pod
from streams.topology.row import NodeRow

FORMAT_VERSION = 1

_ENGINE_KEY = "engine"


class State:
    """Every change goes through here, so that the ledger, the queue and the rows stay in step."""

    def __init__(self, scheduler_names: tuple[str, ...]) -> None:
        self.ledger = Ledger()
        self.queue = Queue()
        self.entries: dict[str, Entry] = {}
        self.undos: dict[str, Undo] = {}
        self.backing_off: dict[str, int] = {}  # until when, by UID
        self.decisions_made = 0
        self._scheduler_names = scheduler_names
        self._changed_keys: set[str] = set()

    def set_node(self, row: NodeRow) -> None:
        self.ledger.set_row(row)
        self._changed_keys.add(f"node/{row.name}")

    def set_entry(self, entry: Entry) -> None:
        pod = entry.pod
        self.drop_entry(pod.uid)
        self.entries[pod.uid] = entry
        if resident := entry.resident():
            self.ledger.add(resident)
        elif entry.failures.retry_at is not None:
            self.backing_off[pod.uid] = entry.failures.retry_at
        elif self.is_ours(pod) and not pod.gated and not pod.terminating:
            self.queue.add(entry)

    def drop_entry(self, uid: str) -> None:
        self._changed_keys.add(f"pod/{uid}")
        self.queue.discard(uid)
        self.ledger.discard(uid)
        self.backing_off.pop(uid, None)
        self.entries.pop(uid, None)

    def add_undo(self, undo: Undo) -> None:
        self.undos[undo.uid] = undo
        self._changed_keys.add(f"undo/{undo.uid}")

    def drop_undo(self, uid: str) -> None:
        del self.undos[uid]
        self._changed_keys.add(f"undo/{uid}")

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self._scheduler_names

    def take_changed_rows(self) -> dict[str, Json | None]:
        """The rows that changed since the last call. None deletes a row."""
        rows = {key: self._row(key) for key in (*sorted(self._changed_keys), _ENGINE_KEY)}
        self.forget_changes()
        return rows

    def rows(self) -> dict[str, Json]:
        tables: dict[str, Iterable[str]] = {"node": self.ledger.accounts, "pod": self.entries, "undo": self.undos}
        keys = [_ENGINE_KEY, *(f"{table}/{name}" for table, members in tables.items() for name in members)]
        return {key: row for key in keys if (row := self._row(key))}

    def forget_changes(self) -> None:
        self._changed_keys.clear()

    def load(self, rows: Mapping[str, Json]) -> None:
        if rows and (version := rows.get(_ENGINE_KEY, {}).get("v")) != FORMAT_VERSION:
            raise Invalid(f"the saved state has format {version}; this release reads format {FORMAT_VERSION}")
        for key, row in rows.items():
            try:
                self._load_row(key.partition("/")[0], row)
            except (KeyError, TypeError, AttributeError) as error:
                raise Invalid(f"the saved row {shown(key)} is damaged ({error!r})") from None
        self.forget_changes()

    def _row(self, key: str) -> Json | None:
        table, _, name = key.partition("/")
        if table == "node" and (account := self.ledger.accounts.get(name)) and account.row.node:
            return account.row.to_dict()
        if table == "pod" and (entry := self.entries.get(name)):
            return {
                "object": orjson.loads(entry.pod.source),
                "grant": entry.grant and entry.grant._asdict(),
                "decision": entry.decision,
                "failures": entry.failures._asdict() if entry.failures.total else None,
                "tried": entry.tried,
                "causes": None if entry.causes is None else sorted(entry.causes),
            }
        if table == "undo" and (undo := self.undos.get(name)):
            return undo._asdict() | {"grant": undo.grant._asdict()}
        if table == _ENGINE_KEY:
            retry = self.queue.retry
            saved = {"nodes": sorted(retry.nodes), "review": retry.review, "reached": list(retry.reached or ())}
            return {"v": FORMAT_VERSION, "decisions": self.decisions_made, "retry": saved}
        return None

    def _load_row(self, table: str, row: Json) -> None:
        if table == "node":
            self.set_node(NodeRow.from_dict(row))
        elif table == "pod":
            causes = None if row["causes"] is None else frozenset(row["causes"])
            grant, failed = row["grant"] and Grant(**row["grant"]), row["failures"]
            failures = Failures(failed["total"], tuple(failed["nodes"]), failed["retry_at"]) if failed else Failures()
            self.set_entry(Entry(read_pod(row["object"]), grant, row["decision"], failures, row["tried"], causes))
        elif table == "undo":
            self.add_undo(Undo(row["pod"], row["uid"], row["reason"], Grant(**row["grant"])))
        elif table == _ENGINE_KEY:
            retry = row["retry"]
            self.decisions_made = row["decisions"]
            self.queue.retry = Retry(set(retry["nodes"]), retry["review"], tuple(retry["reached"]) or None)
