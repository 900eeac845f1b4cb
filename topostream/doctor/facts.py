"""What was read from a cluster, and the installation that it is checked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from connectors.kubernetes.rights import Right
from streams.model import Json, Policy
from topostream.doctor.checks import Unread

KOORDLET = "koordlet"  # the name of its container
OLD_DRA = "ResourceSlice in a beta version"  # a key of `served`


class Intended(NamedTuple):
    """As `topostream run` would be told."""

    prefix: str
    namespace: str | None  # of the Leases, if it was given
    policy: Policy | None
    account: str | None  # NAMESPACE/NAME, or "self"


class Reviewed(NamedTuple):
    whose: str  # as the subject of a sentence
    lacking: frozenset[Right]
    is_own: bool = False
    instead_of: str = ""  # the service account that does not exist


@dataclass(frozen=True, slots=True, kw_only=True)
class ClusterFacts:
    now: int  # by the API server's clock
    namespace: str  # of our Leases
    lacks_namespace: bool  # False if we cannot tell
    served: Mapping[str, bool | Unread]  # by the name of each kind that a cluster may lack
    objects: Mapping[str, list[Json] | Unread]  # by kind; a kind that is not served has none
    leases: list[Json]
    other_leases: Unread | None  # set if `leases` has only those of our own installation
    own_leases: Unread | None  # set if it lacks even those
    reviewed: Reviewed | None
    unreviewed: Unread | None  # why the rights that matter most were not reviewed

    def may_serve(self, kind: str) -> bool:
        return self.served.get(kind, True) is not False
