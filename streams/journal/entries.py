"""The lines of a journal. docs/topics.md describes them."""

from connectors.logs.records import Record
from streams.model import Json
from streams.model.fields import dig

FORMAT_VERSION = 1

SNAPSHOT, ROW, POLICY, OUTCOME, PROPOSAL, TICK = "SNAPSHOT", "ROW", "POLICY", "OUTCOME", "PROPOSAL", "TICK"
NOT_PLAYED = "notPlayed"  # the key that marks an entry as being only for the journal's readers


def entry(entry_type: str, time: str, **fields: object) -> Json:
    return {"journal": FORMAT_VERSION, "type": entry_type, "time": time, **fields}


def partition_of(record: Record) -> int:
    """An entry's partition. `topostream record` writes it into the entries of every partition but the first."""
    partition = dig(record.entry, "partition")
    return partition if type(partition) is int else 0
