"""What the engine remembers of the holds of a starving pod or gang, for as long as it waits."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from streams.model import Pod
from streams.model.services import revision_of

MOST_NAMES = 1000  # in each of its lists, since a row must stay small
_MOST_LAPSES = 16
_MOST_RETURNS = 40


class HoldHistory(NamedTuple):
    lapses: tuple[tuple[str, ...], ...] = ()  # for each hold that lapsed, the `lasting_name`s still in its way
    returns: int = 0  # how many earlier lapses there were, whose blockers have all ended since
    has_lapsed: bool = False  # since its latest return
    spent_before: int | None = None  # of its pool's budget, when its present hold began
    # These two are for rollouts.py.
    services: Mapping[str, tuple[str, int]] = MappingProxyType({})  # those in its way: a revision, and how many pods
    passes_left: Mapping[str, int] = MappingProxyType({})  # by SERVICE@REVISION
    is_misled: bool = False  # a pod has outlived its prediction in its room, so it trusts no other

    def after_lapse(self, blockers: Iterable[Pod]) -> "HoldHistory":
        names = tuple(sorted(set(map(lasting_name, blockers)))[:MOST_NAMES])
        return self._replace(lapses=(*self.lapses, names)[-_MOST_LAPSES:], has_lapsed=True, spent_before=None)

    def after_the_end_of(self, lapse: tuple[str, ...]) -> "HoldHistory":
        lapses, returns = tuple(each for each in self.lapses if each != lapse), min(self.returns + 1, _MOST_RETURNS)
        return self._replace(lapses=lapses, returns=returns, has_lapsed=False)


def lasting_name(pod: Pod) -> str:
    """The pod's UID, or else its service, since that has not ended when one of its pods is replaced."""
    return revision.service if (revision := revision_of(pod)) else pod.uid
