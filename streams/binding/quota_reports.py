"""The records of the `quota-status` topic, by which the allocation agents tell the binder about each quota."""

from collections.abc import Mapping
from typing import NamedTuple

import orjson

from streams.model import Invalid
from streams.model.fields import mapping, text, texts
from streams.model.instants import read_time


class QuotaReport(NamedTuple):
    """What one partition knows of a quota."""

    kind: str
    namespace: str  # empty for a Queue, and for a quota of the policy
    name: str
    has_nodes: bool  # of the quota's pool; a partition without any does not see its pods
    used: dict[str, str] | None  # None if no status is to be written
    problems: dict[str, str]  # each message, with the time at which it was reported

    def to_json(self) -> bytes:
        about = {"v": 1, "kind": self.kind, "namespace": self.namespace, "name": self.name, "hasNodes": self.has_nodes}
        return orjson.dumps(about | {"used": self.used, "problems": self.problems})


def read_quota_report(value: bytes) -> QuotaReport:
    """Raises ValueError if the record is not a report."""
    fields = mapping(orjson.loads(value), "a quota's status")
    kind, namespace, name = (text(fields.get(key), key) for key in ("kind", "namespace", "name"))
    if not (kind and name):
        raise Invalid("a quota's status needs kind and name")
    problems = texts(fields.get("problems"), "problems")
    for time in problems.values():
        read_time(time, "a problem's time")
    used = None if fields.get("used") is None else texts(fields["used"], "used")
    return QuotaReport(kind, namespace, name, fields.get("hasNodes") is True, used, problems)


def use_reported(by_partition: Mapping[int, QuotaReport]) -> dict[str, str] | None:
    """The first partition reports on every quota, but its figures count only while no other has the pool's nodes."""
    known = [report for partition, report in sorted(by_partition.items()) if report.has_nodes or not partition]
    return max(known, key=lambda report: report.has_nodes).used if known else None
