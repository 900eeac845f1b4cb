"""The rights that we need, and which of them a user lacks."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.kinds import KIND_NAMED, Kind
from connectors.kubernetes.listing import is_served
from connectors.kubernetes.trimming import Json
from connectors.trouble import Backoff, Misconfigured, log

WHERE = "config/manifests/rbac.yaml has the roles"

_REVIEWS_AT_ONCE = 8


class Right(NamedTuple):
    verb: str
    resource: str
    group: str = ""
    subresource: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        resource = ".".join(filter(None, (self.resource, self.group)))
        place = f" in the namespace {self.namespace}" if self.namespace else ""
        return f"{self.verb} {'/'.join(filter(None, (resource, self.subresource)))}{place}"


TO_BIND = [
    Right("get", "pods"),
    Right("delete", "pods"),
    Right("patch", "persistentvolumeclaims"),
    Right("patch", "persistentvolumes"),
    Right("create", "pods", subresource="binding"),
    Right("create", "pods", subresource="eviction"),
    Right("patch", "pods", subresource="status"),
    Right("create", "events"),
]
TO_TAINT = [Right("get", "nodes"), Right("patch", "nodes")]
TO_ENQUEUE = [Right("patch", "podgroups", "scheduling.volcano.sh")]
_CLAIMS = KIND_NAMED["ResourceClaim"]
# Each list of rights, after the pods that need it. Only some servers ask for `binding` and `finalizers`.
TO_ALLOCATE = {
    "pods with resource claims": [
        *(Right(verb, _CLAIMS.plural, _CLAIMS.group) for verb in ("get", "patch")),
        *(Right("patch", _CLAIMS.plural, _CLAIMS.group, part) for part in ("status", "binding")),
    ],
    "pods whose extended resources a DeviceClass serves": [
        *(Right(verb, _CLAIMS.plural, _CLAIMS.group) for verb in ("create", "delete")),
        Right("update", "pods", subresource="finalizers"),
    ],
}


def to_watch(kinds: Iterable[Kind]) -> list[Right]:
    return [Right(verb, each.plural, each.group) for each in kinds for verb in ("list", "watch")]


def to_lead(namespace: str) -> list[Right]:
    return [Right(verb, "leases", "coordination.k8s.io", namespace=namespace) for verb in ("get", "create", "update")]


def refuse_without(lacking: Iterable[Right]) -> None:
    if missing := ", ".join(map(str, lacking)):
        raise Misconfigured(f"our Kubernetes user may not {missing}; {WHERE}")


async def warn_of_claim_rights(api: Api) -> None:
    """Other pods are bound without these rights, and a cluster that does not serve claims needs none of them."""
    for pods, needed in TO_ALLOCATE.items():
        with suppress(ApiError, Misconfigured):  # Each refused write still says which right it lacks.
            if (missing := await lacking(api, needed)) and await is_served(api, _CLAIMS):
                log.warning("we may not %s, so %s may fail to bind; %s", ", ".join(map(str, missing)), pods, WHERE)


async def lacking(api: Api, rights: Iterable[Right]) -> list[Right]:
    """The rights that we lack. If the API server is unreachable, it waits."""
    needed, backoff = list(rights), Backoff()
    while True:
        try:
            return await denied(api, needed)
        except ApiError as error:
            if error.status == 401 or not error.is_transient:
                raise Misconfigured(str(error)) from None
            api.outage.failed(str(error))
        await backoff.pause()


async def denied(api: Api, rights: Iterable[Right], subject: Json | None = None) -> list[Right]:
    """Like `lacking`, but it raises ApiError and does not wait. `subject` has another's `user` and `groups`."""
    needed, found = list(rights), []
    for first in range(0, len(needed), _REVIEWS_AT_ONCE):
        some = needed[first : first + _REVIEWS_AT_ONCE]
        answers = await asyncio.gather(*(_review(api, right, subject) for right in some))
        found += [right for right, allowed in zip(some, answers, strict=True) if not allowed]
    return found


async def _review(api: Api, right: Right, subject: Json | None = None) -> bool:
    path = f"/apis/authorization.k8s.io/v1/{'' if subject else 'self'}subjectaccessreviews"
    reply = await api.call("POST", path, {"spec": {"resourceAttributes": right._asdict(), **(subject or {})}})
    return bool(reply["status"]["allowed"])
