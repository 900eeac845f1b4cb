"""The last runs of each kind of pod, and what they predict."""

import re
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from streams.model import Pod
from streams.model.resources import Totals
from streams.model.services import is_service

MOST_KINDS = 4096

_RUNS_KEPT, _FEWEST_RUNS = 8, 3
# By how many per cent the longest run may exceed the shortest. A few runs often agree by chance, so they get less.
_SPREAD_FOR_EACH_RUN, _WIDEST_SPREAD = 20, 100
# What differs between the runs of one job: a suffix from generateName, a hash, or a number.
_SERIAL = re.compile(r"[-.]?(?:\b[bcdfghjklmnpqrstvwxz2-9]{5}\b|\b(?=[a-f]*[0-9])[0-9a-f]{6,}\b|[0-9]+\b)")


class PastRun(NamedTuple):
    length: int
    limit: int  # as the pod declared it, or 0


class RunHistory(NamedTuple):
    runs: tuple[PastRun, ...] = ()  # from the earliest
    changed_at: int = 0
    doubted_until: int = 0  # a pod of this kind has outrun its limit in held room, so none is backfilled until then
    undated: tuple[tuple[int, int], ...] = ()  # the start and limit of each run whose end the next tick will date

    @property
    def prediction(self) -> int:
        """The longest of the runs, if they agree; or else 0. Of many, the longest and shortest may be exceptions."""
        if len(self.runs) < _FEWEST_RUNS:
            return 0
        lengths = sorted(run.length for run in self.runs)
        for some in (lengths, lengths[1:-1]) if len(lengths) == _RUNS_KEPT else (lengths,):
            spread = min(_WIDEST_SPREAD, _SPREAD_FOR_EACH_RUN * (len(some) - _FEWEST_RUNS + 1))
            if 100 * some[-1] <= (100 + spread) * some[0]:
                return some[-1]
        return 0

    def dated(self, now: int) -> "RunHistory":
        ended = (PastRun(now - started, limit) for started, limit in sorted(self.undated) if started < now)
        return RunHistory((*self.runs, *ended)[-_RUNS_KEPT:], now, self.doubted_until)


def run_kind(pod: Pod) -> str:
    """Pods of one kind have the same namespace and requests, and their jobs' names differ only in serials.

    A service's pods are kept apart, since their runs serve only for estimates and must predict no job's.
    """
    stem = _SERIAL.sub("", pod.lifecycle.controller_name or pod.name)
    return f"{pod.namespace}/{stem}/{_digest(pod.own_shape.demand.totals)}{'-service' * is_service(pod)}"


def requests_in(kind: str) -> str:
    """The part that is the same for all jobs, or all services, with the same requests."""
    return kind.rpartition("/")[2]


@lru_cache(maxsize=4096)
def _digest(totals: Totals) -> str:
    return f"{crc32(repr(totals).encode()):08x}"
