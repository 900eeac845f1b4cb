"""How long a pod or Job says that it will run at most, in whichever project's words."""

from collections.abc import Mapping
from typing import NamedTuple

from streams.model.fields import as_integer
from streams.model.instants import SECOND

KUEUE_SECONDS = "kueue.x-k8s.io/max-exec-time-seconds"  # a label
SLURM_MINUTES = "slurmjob.slinky.slurm.net/timelimit"  # an annotation

_LONGEST = 3650 * 86_400 * SECOND  # A longer limit counts as none.


class TimeLimit(NamedTuple):
    """In microseconds from the start, or 0 if there is none."""

    length: int = 0  # the shortest that is declared
    enforced: int = 0  # the one at which Kubernetes itself ends it


NO_LIMIT = TimeLimit()


def read_time_limit(deadline: object, labels: Mapping[str, object], annotations: Mapping[str, object]) -> TimeLimit:
    """`deadline` is `activeDeadlineSeconds`. A value that is no positive number declares nothing."""
    if deadline is None and KUEUE_SECONDS not in labels and SLURM_MINUTES not in annotations:
        return NO_LIMIT
    enforced = _length(deadline, SECOND)
    others = _length(labels.get(KUEUE_SECONDS), SECOND), _length(annotations.get(SLURM_MINUTES), 60 * SECOND)
    return TimeLimit(shortest(enforced, *others), enforced)


def shortest(*lengths: int) -> int:
    """Of those that are above 0; or else 0."""
    return min((each for each in lengths if each > 0), default=0)


def _length(value: object, unit: int) -> int:
    length = (as_integer(value) or 0) * unit
    return length if 0 < length <= _LONGEST else 0
