"""Whether the data folder will do."""

from collections.abc import Iterator

from connectors.sqlite.database import FORMAT_VERSION
from connectors.sqlite.health import FolderHealth
from connectors.sqlite.store import limit_on_disk
from topostream.doctor.checks import FAULT, OK, WARNING, Check

_MIB = 2**20


def check_folder(health: FolderHealth) -> Iterator[Check]:
    if health.obstacle:
        yield Check(FAULT, "data/not-writable", health.obstacle, "correct that, or choose another folder with --data")
    else:
        yield Check(OK, "data/writable", f"this user may keep the topics in {health.folder}")
    if health.refusal:
        fact, _, advice = health.refusal.rpartition("; ")
        yield Check(FAULT, "data/format", fact, advice)
    elif health.is_damaged:
        remedy = "restore it from a copy; or `topostream run` sets it aside, and starts without the history"
        yield Check(WARNING, "data/damaged", f"{health.database} is not an SQLite database", remedy)
    elif health.size and not health.obstacle:
        yield Check(OK, "data/file", f"{health.database.name} has format {FORMAT_VERSION}, and {_mib(health.size)}")
    if health.disk:
        yield _room(*health.disk, health.size or 0)


def _room(free: int, total: int, size: int) -> Check:
    limit, remedy = limit_on_disk(total), "make room on the disk, and keep --data-limit below half of that"
    if free < _MIB:
        return Check(FAULT, "data/full", "its disk has less than 1 MiB free", remedy)
    if free < limit - size:
        message = f"its disk has {_mib(free)} free, and by default the file may grow by {_mib(limit - size)}"
        return Check(WARNING, "data/little-room", message, remedy)
    return Check(OK, "data/room", f"its disk has {_mib(free)} free, and by default the file is kept to {_mib(limit)}")


def _mib(size: int) -> str:
    return f"{size / _MIB:,.{1 if size < 10 * _MIB else 0}f} MiB"
