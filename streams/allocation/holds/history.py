"""What the engine remembers of the holds of a starving pod or gang, for as long as it waits."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from streams.model import Pod
from streams.model.services import revision_of

_MOST_LAPSES = 16
_MOST_NAMES = 1000  # of blockers in one lapse, and of services; a row must stay small
_MOST_RETURNS = 40
_SEVERAL = "*"  # differs from every revision


class HoldHistory(NamedTuple):
    lapses: tuple[tuple[str, ...], ...] = ()  # for each hold that lapsed, the `lasting_name`s still in its way
    returns: int = 0  # how many earlier lapses there were, whose blockers have all ended since
    revisions: Mapping[str, str] = MappingProxyType({})  # of each service that has been in its way

    def after_lapse(self, blockers: Iterable[Pod]) -> "HoldHistory":
        names = tuple(sorted(set(map(lasting_name, blockers)))[:_MOST_NAMES])
        return self._replace(lapses=(*self.lapses, names)[-_MOST_LAPSES:])

    def after_the_end_of(self, lapse: tuple[str, ...]) -> "HoldHistory":
        lapses = tuple(each for each in self.lapses if each != lapse)
        return self._replace(lapses=lapses, returns=min(self.returns + 1, _MOST_RETURNS))

    def behind(self, blockers: Iterable[Pod]) -> "HoldHistory":
        revisions = dict(self.revisions)
        for service, revision in sorted(filter(None, map(revision_of, blockers))):
            if service in revisions or len(revisions) < _MOST_NAMES:
                revisions[service] = revision if revisions.get(service, revision) == revision else _SEVERAL
        return self._replace(revisions=revisions)


def lasting_name(pod: Pod) -> str:
    """The pod's UID, or else its service, since that has not ended when one of its pods is replaced."""
    return revision.service if (revision := revision_of(pod)) else pod.uid
