"""Our files in the data folder, and the lock that lets one scheduler write them."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from connectors.sqlite.failures import explained
from connectors.trouble import Misconfigured


class DataFolder:
    def __init__(self, path: str, prefix: str) -> None:
        self.path = Path(os.path.expanduser(path))
        self.database, self._lock_path = self.path / f"{prefix}.db", self.path / f"{prefix}.lock"
        self._lock: TextIO | None = None

    def lock(self) -> bool:
        """Returns whether a scheduler has had the folder before. The kernel frees the lock when we die."""
        with explained(self.database):
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self.unlock()
            self._lock = file = self._lock_path.open("a+", errors="replace")
            file.seek(0)
            holder = file.read(16).strip()
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self.unlock()
                who = f" (process {holder})" if holder.isdecimal() else ""
                advice = "stop it, or give this one a folder of its own with --data"
                raise Misconfigured(f"another topostream{who} is running on {self.path}; {advice}") from None
            file.truncate(0)
            print(os.getpid(), file=file, flush=True)
        return bool(holder)

    def unlock(self) -> None:
        if self._lock:
            with suppress(OSError):  # On a full disk it fails to flush, and closes all the same.
                self._lock.close()
        self._lock = None

    def has_database(self) -> bool:
        try:
            self.database.stat()
        except PermissionError:
            raise Misconfigured(f"{self.path} cannot be read; run this as the scheduler's user") from None
        except OSError:
            return False
        return True

    def bytes_set_aside(self) -> int:
        with explained(self.database):
            return sum(each.stat().st_size for each in self.path.glob(f"{self.database.name}.damaged-*"))

    def inodes(self) -> dict[Path, int | None]:
        """An open file can be written after it has been deleted, so only this shows that it is gone."""
        paths = [self.database, *((self._beside("-wal"), self._lock_path) if self._lock else ())]
        return {path: _inode(path) for path in paths}

    def set_aside(self) -> Path:
        """Renames a damaged database, with its write-ahead log."""
        kept = self._beside(time.strftime(".damaged-%Y%m%dT%H%M%SZ", time.gmtime()))
        with explained(self.database):
            for ending in ("-wal", "-shm", ""):
                if self._beside(ending).exists():
                    self._beside(ending).rename(f"{kept}{ending}")
        return kept

    def _beside(self, ending: str) -> Path:
        return Path(f"{self.database}{ending}")


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None
