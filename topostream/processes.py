"""Runs replays ahead of their turn in other processes. The caller sees what it would if all ran in its own.

A process is a new interpreter and not a fork, which is unsafe beside threads. `multiprocessing` is not used, since it
imports the caller's main module again, and its pools cannot drop a replay that turns out not to be needed.
"""

import gc
import os
import pickle
import struct
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Generic, TypeVar

from streams.model import Invalid
from streams.model.fields import shown

MOST_BY_DEFAULT = 8  # each process holds a whole cluster, and a search gains little from more

_WORTH_SECONDS = 0.75  # of CPU time; a shorter replay is over before another process has imported us
_POLL_SECONDS = 0.05
_LENGTH = struct.Struct("<Q")
_RETURNED, _RAISED = "returned", "raised"

_Key = TypeVar("_Key", bound=Hashable)
_Result = TypeVar("_Result")
Callbacks = Mapping[str, Callable[..., object] | None]


def check_jobs(jobs: int | None) -> None:
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise Invalid(f"jobs must be 1 or more, or None for the cores that are there, not {shown(jobs)}")


class Lookahead(Generic[_Key, _Result]):
    """With `jobs` None it uses the cores that are there, once some step of the work has been slow enough to gain."""

    def __init__(self, jobs: int | None) -> None:
        self._jobs, self._since = jobs, time.thread_time()
        self._children: dict[_Key, _ChildProcess] = {}

    def __enter__(self) -> "Lookahead[_Key, _Result]":
        return self

    def __exit__(self, *_: object) -> None:
        self._keep_only(())

    def run(
        self, task_of: Callable[[_Key], Callable[..., _Result]], key: _Key, likely: Iterable[_Key], callbacks: Callbacks
    ) -> _Result:
        """The result of the key's task, which is given the callbacks by name. Tasks and results must be picklable.

        `likely` are the keys that may be asked for next, the likeliest first. As many as there are spare cores are
        started. A task that was not started in that way runs here, so nothing waits for a process to start.
        """
        wanted, most = dict[_Key, None](), self._count()
        for each in chain([key], likely if most > 1 else ()):
            wanted[each] = None
            if len(wanted) == most:
                break
        self._keep_only(wanted)
        for each in wanted:
            if each != key and each not in self._children:
                self._children[each] = child = _ChildProcess()
                child.start(task_of(each), {name: bool(callback) for name, callback in callbacks.items()})
        if key not in self._children:
            return task_of(key)(**callbacks)
        result: _Result = self._children[key].result(callbacks)
        self._children.pop(key).close()
        return result

    def _count(self) -> int:
        spent, self._since = time.thread_time() - self._since, time.thread_time()
        if self._jobs is None and spent >= _WORTH_SECONDS:
            from loky import cpu_count  # It knows of CPU affinity and of a container's limit.

            self._jobs = min(MOST_BY_DEFAULT, cpu_count())
        return self._jobs or 1

    def _keep_only(self, keys: Iterable[_Key]) -> None:
        with ExitStack() as stack:
            for key in self._children.keys() - set(keys):
                stack.callback(self._children.pop(key).close)


class _ChildProcess:
    """It writes its calls of the callbacks to a file, and then its result. A pipe would fill up and stop it."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def start(self, task: Callable[..., object], callbacks: Mapping[str, bool]) -> None:
        folder = Path(self._stack.enter_context(TemporaryDirectory(prefix="topostream-")))
        (folder / "task").write_bytes(pickle.dumps((task, callbacks, gc.get_threshold())))
        self._calls = self._stack.enter_context((folder / "calls").open("x+b"))
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()", folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C then reaches only us, and we end it.
        )
        self._process = self._stack.enter_context(process)
        self._stack.callback(process.kill)

    def close(self) -> None:
        self._stack.close()

    def result(self, callbacks: Callbacks) -> Any:
        while True:
            status = self._process.poll()
            for name, *values in self._new_calls():
                if name == _RETURNED:
                    return values[0]
                if name == _RAISED:
                    raise values[0]
                if callback := callbacks[name]:
                    callback(*values)
            if status is not None:
                raise ChildProcessError(_why_ended(status))
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)

    def _new_calls(self) -> Iterator[tuple[Any, ...]]:
        """Those that are written whole by now."""
        file, size = self._calls, os.fstat(self._calls.fileno()).st_size
        while (start := file.tell()) + _LENGTH.size <= size:
            (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
            if file.tell() + length > size:
                file.seek(start)
                return
            yield pickle.loads(file.read(length))


def _why_ended(status: int) -> str:
    if status >= 0:
        return f"the process of one replay exited with status {status} and no result; --jobs 1 starts none"
    return f"the process of one replay was killed by signal {-status}; if memory ran out, try a lower --jobs"


def serve() -> None:
    """The main function of such a process."""
    folder = Path(sys.argv[1])
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with _recording(folder / "calls") as record:
        try:
            task, callbacks, thresholds = pickle.loads((folder / "task").read_bytes())
            gc.set_threshold(*thresholds)
            gc.freeze()
            recorders = {name: partial(record, name) if is_given else None for name, is_given in callbacks.items()}
            record(_RETURNED, task(**recorders))
        except Exception as error:
            error.add_note(f"In the process of one replay:\n{traceback.format_exc()}")
            record(_RAISED, error)
    os._exit(0)  # Freeing a large cluster would only delay the parent.


@contextmanager
def _recording(path: Path) -> Iterator[Callable[..., None]]:
    with open(path, "ab") as file:

        def record(*call: object) -> None:
            pickled = pickle.dumps(call)
            file.write(_LENGTH.pack(len(pickled)) + pickled)

        yield record


def _end_with_parent() -> None:
    """The parent writes nothing to this pipe, and it closes even if the parent is killed."""
    os.read(0, 1)
    os._exit(1)
