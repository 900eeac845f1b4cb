"""The logs and the policy that a command is given, and what is wrong in them."""

import os
from collections.abc import Callable, Iterable, Iterator

from connectors.logs.cursor import STANDARD_INPUT
from connectors.logs.problems import InputError, Problem
from connectors.logs.reader import read_log
from connectors.logs.records import Record, Skipped
from streams.model.policy import Policy
from topostream.policy_file import load_policy
from topostream.tally import Tally

FilePath = str | os.PathLike[str]


class Inputs:
    def __init__(
        self,
        logs: FilePath | Iterable[FilePath],
        policy: Policy | FilePath | None,
        out: FilePath | None,
        strict: bool,
        on_problem: Callable[[Problem], object] | None,
        on_progress: Callable[[int], object] | None = None,
    ) -> None:
        self._paths = paths = [os.fspath(path) for path in ([logs] if isinstance(logs, str | os.PathLike) else logs)]
        check_paths(paths if policy is None or isinstance(policy, Policy) else [*paths, os.fspath(policy)], out)
        self.policy = policy if policy is None or isinstance(policy, Policy) else load_policy(policy)
        self.tally = Tally()
        self._strict, self._on_problem, self._on_progress = strict, on_problem, on_progress

    def read(self) -> list[Iterator[Record]]:
        return [self._records(path) for path in self._paths]

    def report(self, problem: Problem) -> None:
        if self._strict:
            raise InputError(problem)
        self.tally.add_problem(problem)
        if self._on_problem:
            self._on_problem(problem)

    def _records(self, path: str) -> Iterator[Record]:
        for result in read_log(path, self._on_progress):
            if isinstance(result, Problem):
                self.report(result)
            elif isinstance(result, Skipped):
                self.tally.skipped[result.kind] += 1
            else:
                yield result


def check_paths(inputs: list[str], out: FilePath | None) -> None:
    if inputs.count(STANDARD_INPUT) > 1:
        raise InputError(Problem("<stdin>", None, "standard input can be read only once"))
    for path in inputs:
        if out is not None and os.path.isfile(out) and os.path.isfile(path) and os.path.samefile(path, out):
            raise InputError(Problem(path, None, "it is both input and output, and would be overwritten"))
