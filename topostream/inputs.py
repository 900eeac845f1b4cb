"""The logs and the policy that a command is given, and what is wrong in them."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from connectors.logs.cursor import STANDARD_INPUT, Fetched, name_of
from connectors.logs.problems import InputError, Problem
from connectors.logs.reader import read_log
from connectors.logs.records import Record, Skipped
from streams.model import Policy
from topostream.policy_file import load_policy
from topostream.quota_warnings import QuotaWarnings, places_in
from topostream.tally import Tally

FilePath = str | os.PathLike[str]


class Inputs:
    def __init__(
        self,
        logs: FilePath | Iterable[FilePath],
        policy: Policy | FilePath | None,
        outs: Iterable[FilePath | None],
        strict: bool,
        on_problem: Callable[[Problem], object] | None,
        on_progress: Callable[[int], object] | None = None,
    ) -> None:
        self._paths = paths = paths_of(logs)
        check_paths(paths if policy is None or isinstance(policy, Policy) else [*paths, os.fspath(policy)], *outs)
        self.policy = policy if policy is None or isinstance(policy, Policy) else load_policy(policy)
        self.policy_path = None if policy is None or isinstance(policy, Policy) else os.fspath(policy)
        self.tally = Tally()
        self.on_record: Callable[[Record], None] | None = None
        self._strict, self._on_problem, self.on_progress = strict, on_problem, on_progress
        self._copies: dict[str, str] = {}
        self._told: set[Problem] | None = None

    @property
    def name(self) -> str:
        return ", ".join(map(name_of, self._paths))

    @property
    def are_several(self) -> bool:
        return len(self._paths) > 1

    @property
    def are_files(self) -> bool:
        """Whether the user gave them, so that they may lack whole kinds. What we read of a cluster does not."""
        return not any(isinstance(path, Fetched) for path in self._paths)

    def read(self, shows_progress: bool = True) -> list[Iterator[Record]]:
        return [self._records(path, self.on_progress if shows_progress else None) for path in self._paths]

    def quota_warnings(self, policy: Policy | None, path: str | None) -> QuotaWarnings:
        """For one run under this policy, which came from that file."""
        return QuotaWarnings(self.report, self.name, places_in(policy, path) if policy else {})

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Makes the inputs readable more than once.

        A pipe is saved to a file, and each problem is reported only once.
        """
        with TemporaryDirectory() as folder:
            pipes = (path for path in self._paths if path == STANDARD_INPUT or Path(path).is_fifo())
            self._copies = {path: _copy(path, folder) for path in pipes}
            self._told = set()
            yield

    def for_another_process(self) -> "Inputs | None":
        """A picklable copy with no callbacks. None if a file has no name that another process could open."""
        # A name such as /dev/stdin would mean another file there.
        files = {path: os.path.realpath(self._copies.get(path, path)) for path in self._paths}
        if not all(map(os.path.isfile, files.values())):
            return None
        copy = Inputs(self._paths, None, (), False, None)
        copy._copies = files
        return copy

    def telling(self, on_problem: Callable[[Problem], object], on_progress: Callable[[int], object] | None) -> "Inputs":
        """The same files, whose every problem goes to `on_problem`."""
        copy = Inputs(self._paths, None, (), False, on_problem, on_progress)
        copy._copies = self._copies
        return copy

    def report(self, problem: Problem) -> None:
        if self._told is not None:
            if problem in self._told:
                return
            self._told.add(problem)
        if self._strict:
            raise InputError(problem)
        self.tally.add_problem(problem)
        if self._on_problem:
            self._on_problem(problem)

    def _records(self, path: str, on_progress: Callable[[int], object] | None) -> Iterator[Record]:
        for result in read_log(self._copies.get(path, path), on_progress, name_of(path)):
            if isinstance(result, Problem):
                self.report(result)
                continue
            if result.unapplied:
                self.tally.unapplied.add(result.unapplied)
            if isinstance(result, Skipped):
                self.tally.skipped[result.kind] += 1
                continue
            if self.on_record:
                self.on_record(result)
            yield result


def _copy(path: str, folder: str) -> str:
    with ExitStack() as stack:
        source = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(open(path, "rb"))
        copy = stack.enter_context(NamedTemporaryFile(dir=folder, delete=False))
        shutil.copyfileobj(source, copy)
    return copy.name


def paths_of(logs: FilePath | Iterable[FilePath]) -> list[str]:
    return [os.fspath(path) for path in ([logs] if isinstance(logs, str | os.PathLike) else logs)]


def check_paths(inputs: list[str], *outs: FilePath | None) -> None:
    if inputs.count(STANDARD_INPUT) > 1:
        raise InputError(Problem("<stdin>", None, "standard input can be read only once"))
    written = [os.fspath(out) for out in outs if out is not None]
    if len(set(map(os.path.realpath, written))) < len(written):
        raise InputError(Problem(written[0], None, "it is given for two outputs"))
    for path, out in product(inputs, written):
        if os.path.isfile(out) and os.path.isfile(path) and os.path.samefile(path, out):
            raise InputError(Problem(path, None, "it is both input and output, and would be overwritten"))
