"""Reads what `doctor` needs of the data folder. SQLite is not used, since even its readers make files."""

import os
import shutil
import struct
from dataclasses import dataclass
from pathlib import Path

from connectors.sqlite.database import check_format
from connectors.sqlite.folder import DataFolder
from connectors.trouble import Misconfigured

# SQLite's magic string, user_version and application_id. We set the last two before there is a write-ahead log.
_HEADER = struct.Struct(">16s44xi4xi")
_MAGIC = b"SQLite format 3\0"


@dataclass(frozen=True, slots=True, kw_only=True)
class FolderHealth:
    folder: Path
    database: Path
    obstacle: str = ""  # why this user could not write there
    size: int | None = None  # of the file, if there is one
    is_damaged: bool = False
    refusal: str = ""  # why `run` would not open the file, followed by "; " and what to do
    disk: tuple[int, int] | None = None  # its free bytes, and all of them


def read_folder(folder: DataFolder) -> FolderHealth:
    path, database = folder.path.absolute(), folder.database.absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not os.path.isdir(nearest):
        return FolderHealth(folder=path, database=database, obstacle=f"{nearest} is not a folder")
    files = database, database.with_suffix(".lock"), Path(f"{database}-wal"), Path(f"{database}-shm")
    needs = {nearest: os.W_OK | os.X_OK} | dict.fromkeys(filter(os.path.exists, files), os.R_OK | os.W_OK)
    obstacle = next((f"this user may not write to {each}" for each in needs if not os.access(each, needs[each])), "")
    usage, size, is_damaged, refusal = shutil.disk_usage(nearest), None, False, ""
    try:
        size = database.stat().st_size
        is_damaged = bool(size) and not _has_our_header(database)
    except Misconfigured as error:
        refusal = str(error)
    except FileNotFoundError:
        pass
    except OSError as error:
        obstacle = obstacle or f"{database} cannot be read: {error.strerror}"
    return FolderHealth(
        folder=path,
        database=database,
        obstacle=obstacle,
        size=size,
        is_damaged=is_damaged,
        refusal=refusal,
        disk=(usage.free, usage.total),
    )


def _has_our_header(database: Path) -> bool:
    """False if it is not SQLite's at all. Raises Misconfigured if it is another program's or another format."""
    with database.open("rb") as file:
        magic, version, application = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
    if magic == _MAGIC:
        check_format(database, application, version)
    return bool(magic == _MAGIC)
