"""Reads a cluster for `doctor`. Its only POSTs are reviews, which the API server does not store."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeGuard, TypeVar

from connectors.kubernetes import rights
from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.kinds import DRA_GROUP, KIND_NAMED, WATCHED, Kind, trimmed
from connectors.kubernetes.listing import is_served, list_all
from connectors.kubernetes.trimming import keep_object
from connectors.trouble import Misconfigured
from streams.model import Json
from streams.model.fields import dig
from streams.model.instants import time_of
from topostream.doctor.access import every_right
from topostream.doctor.checks import Unread
from topostream.doctor.facts import KOORDLET, OLD_DRA, ClusterFacts, Intended, Reviewed

_USUAL_NAMESPACE = "topostream"
_FIRST_REPLY_SECONDS = 15
_ACCOUNT = "system:serviceaccount:"
_LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases", keep_object("spec"))
_LISTED = "Node", "Pod", "Device", "ResourceSlice", "DeviceClass"
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
_OPTIONAL = {kind.name: kind for kind in WATCHED if kind.is_custom} | {
    OLD_DRA: KIND_NAMED["ResourceSlice"]._replace(api_version=f"{DRA_GROUP}/v1beta2", older_versions=("v1beta1",))
}

_Value = TypeVar("_Value")


class ClusterReader:
    def __init__(self, api: Api, intended: Intended, seconds: float) -> None:
        self._api, self._intended = api, intended
        self._deadline = asyncio.get_running_loop().time() + seconds
        api.outage.is_quiet = True

    async def read(self) -> ClusterFacts:
        """Raises Misconfigured if the API server does not answer, or refuses our credentials."""
        now = await self._server_time()
        user = await self._try("ask who you are", self._own_name())
        namespace = self._intended.namespace or await self._usual_namespace(user)
        served, (leases, other_leases, own_leases), (reviewed, unreviewed), has_namespace = await asyncio.gather(
            asyncio.gather(*(self._try("read discovery", is_served(self._api, each)) for each in _OPTIONAL.values())),
            self._leases(namespace),
            self._review(user, namespace),
            self._try("get namespaces", self._get(f"/api/v1/namespaces/{namespace}")),
        )
        is_there = dict(zip(_OPTIONAL, served, strict=True))
        listed = await asyncio.gather(*(self._list(KIND_NAMED[name], is_there.get(name)) for name in _LISTED))
        return ClusterFacts(
            now=time_of(now),
            namespace=namespace,
            lacks_namespace=has_namespace is None,
            served=is_there,
            objects=dict(zip(_LISTED, listed, strict=True)),
            leases=leases,
            other_leases=other_leases,
            own_leases=own_leases,
            reviewed=reviewed,
            unreviewed=unreviewed,
        )

    async def _try(self, action: str, reading: Awaitable[_Value]) -> _Value | Unread:
        try:
            async with asyncio.timeout_at(self._deadline):
                return await reading
        except TimeoutError:
            return Unread(f"the time ran out while trying to {action}", "raise --timeout")
        except ApiError as error:
            if error.status == 403:
                return Unread(f"you may not {action}", "run this as a user who may")
            return Unread(f"trying to {action} failed ({error})", "run this again")

    async def _server_time(self) -> datetime:
        """Leases are judged by it, since this machine's clock may be wrong."""
        try:
            async with (
                asyncio.timeout_at(self._deadline),
                self._api.request("GET", "/api", None, None, _FIRST_REPLY_SECONDS) as reply,
            ):
                with suppress(ValueError):
                    return parsedate_to_datetime(reply.headers.get("Date", "")).replace(tzinfo=UTC)
        except TimeoutError:
            raise Misconfigured(f"{self._api.outage.subject} did not answer in time") from None
        except ApiError as error:
            if error.status != 403:
                raise Misconfigured(f"{self._api.outage.subject}: {self._api.outage.cause or error}") from None
        return datetime.now(UTC)

    async def _get(self, path: str) -> Json | None:
        try:
            return await self._api.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def _own_name(self) -> str:
        review = await self._api.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        return str(review["status"]["userInfo"]["username"])

    async def _usual_namespace(self, user: str | Unread) -> str:
        """Inside the scheduler's own pod, that is the pod's namespace."""
        if _is_account(user):
            own = user.removeprefix(_ACCOUNT).partition(":")[0]
            if isinstance(await self._own_lease(own, "binder"), dict):
                return own
        return _USUAL_NAMESPACE

    async def _list(self, kind: Kind, served: bool | Unread | None) -> list[Json] | Unread:
        if served is False:
            return []
        listing = list_all(self._api, kind, _with_koordlet_flags, _UNFINISHED if kind.name == "Pod" else "")
        found = await self._try(f"list {kind.resource}", listing)
        return found if isinstance(found, Unread) else found[0]

    async def _leases(self, namespace: str) -> tuple[list[Json], Unread | None, Unread | None]:
        listing = list_all(self._api, _LEASE, _LEASE.trim, "metadata.namespace!=kube-node-lease")
        if not isinstance(every := await self._try("list leases in all namespaces", listing), Unread):
            return every[0], None, None
        own = [await self._own_lease(namespace, role) for role in ("binder", "connectors")]
        unread = next((each for each in own if isinstance(each, Unread)), None)
        return [each for each in own if isinstance(each, dict)], every, unread

    async def _own_lease(self, namespace: str, role: str) -> Json | Unread | None:
        path = f"{_LEASE.discovery_path}/namespaces/{namespace}/leases/{self._intended.prefix}-{role}"
        return await self._try(f"get leases in the namespace {namespace}", self._get(path))

    async def _review(self, user: str | Unread, namespace: str) -> tuple[Reviewed | None, Unread | None]:
        """The rights of the scheduler's service account if there is one, and otherwise the user's own."""
        given = self._intended.account
        account = given or f"{namespace}/{self._intended.prefix}"
        unread, instead_of = None, ""
        if given != "self" and user != _ACCOUNT + account.replace("/", ":"):
            home, _, name = account.partition("/")
            getting = self._get(f"/api/v1/namespaces/{home}/serviceaccounts/{name}")
            found = await self._try(f"get the service account {account}", getting)
            if found is None and given:
                return None, Unread(f"there is no service account {account}", "correct --rights-of")
            if given or isinstance(found, dict):
                return await self._review_account(home, name, namespace)
            if isinstance(found, Unread):
                unread = found._replace(remedy=f"{found.remedy}, or give --rights-of")
                if not _is_account(user):  # An account's own rights may well be the scheduler's.
                    return None, unread
            else:
                instead_of = account
        lacking = await self._try("review your own rights", rights.denied(self._api, every_right(namespace)))
        if isinstance(lacking, Unread):
            return None, lacking
        whose = "your user" + (f" {user}" if isinstance(user, str) else "")
        return Reviewed(whose, frozenset(lacking), is_own=True, instead_of=instead_of), unread

    async def _review_account(self, home: str, name: str, namespace: str) -> tuple[Reviewed | None, Unread | None]:
        groups = ["system:serviceaccounts", f"system:serviceaccounts:{home}", "system:authenticated"]
        subject = {"user": f"{_ACCOUNT}{home}:{name}", "groups": groups}
        reviews = rights.denied(self._api, every_right(namespace), subject)
        if isinstance(lacking := await self._try("create subjectaccessreviews", reviews), Unread):
            return None, lacking._replace(remedy=f"{lacking.remedy}, or in the scheduler's pod")
        return Reviewed(f"the service account {home}/{name}", frozenset(lacking)), None


def _is_account(user: str | Unread) -> TypeGuard[str]:
    return isinstance(user, str) and user.startswith(_ACCOUNT)


def _with_koordlet_flags(item: Json) -> Json | None:
    """Trimming drops every container's arguments, and koordlet's say which of its features are on."""
    containers = dig(item, "spec", "containers")
    agents = [each for each in containers if each["name"] == KOORDLET] if isinstance(containers, list) else []
    if (kept := trimmed(item)) and agents:
        return kept | {KOORDLET: [*agents[0].get("command", ()), *agents[0].get("args", ())]}
    return kept
