"""An API server in memory, with the preconditions that tests/live shows the real one to have."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from types import SimpleNamespace

import orjson

from connectors.kubernetes.api import ApiError
from connectors.trouble import Outage
from tests.simulation.loop import PROCESS, Bell
from tests.simulation.weather import LATEST_LANDING

# For a binder's tasks: when its view first had each bound pod, by UID.
SHOWN = ContextVar("shown", default=None)
DENIED = "denied"  # An admission policy denies the Binding of each pod with this label.
CLAIMS = "resourceclaims"
QUOTAS = "elasticquotas"  # of Koordinator's group

_DELETION = {"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}


def is_denied(pod):
    return DENIED in pod["metadata"]["labels"]


def copied(item):
    return orjson.loads(orjson.dumps(item))


def _listed_by(path):
    """Another group has ElasticQuotas too."""
    return path if "x-k8s.io" in path else path.rpartition("/")[2]


def _merged(item, patch):
    """As by a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    changes = {key: _merged((item or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in ((item or {}) | changes).items() if value is not None}


class ApiServer:
    renewal_seconds = 0

    def __init__(self, loop, weather, on_bind, on_evict):
        self.objects = defaultdict(dict)  # by plural, then name
        self.late_bindings = {}  # when each lands, by the pod's UID
        self.on_change = lambda plural, item: None
        self.outage, self.is_down = Outage("the API server"), False
        self._loop, self._weather, self._on_bind, self._on_evict = loop, weather, on_bind, on_evict
        self._version, self._history, self._bells = 0, defaultdict(list), defaultdict(Bell)

    def put(self, plural, item):
        self._note(plural, "MODIFIED" if item["metadata"]["name"] in self.objects[plural] else "ADDED", item)
        self.objects[plural][item["metadata"]["name"]] = item
        return copied(item)

    def remove(self, plural, name):
        self._note(plural, "DELETED", self.objects[plural].pop(name))

    def _note(self, plural, event_type, item):
        self._version += 1
        item["metadata"]["resourceVersion"] = str(self._version)
        item["metadata"].setdefault("uid", f"uid-{self._version}")
        if plural != "leases":
            self._history[plural].append((self._version, orjson.dumps({"type": event_type, "object": item}) + b"\n"))
            self._bells[plural].ring()
            self.on_change(plural, item)

    async def call(self, method, path, body=None, *, query=None, read_timeout=None):
        process, weather, body = PROCESS.get(), self._weather, copied(body)
        known = {uid for uid, time in (SHOWN.get() or {}).items() if time < self._loop.now} if body else set()
        if method != "GET":
            await weather.travel(process)
        if process.is_dead or self.is_down or weather.strikes("api refuses"):
            await asyncio.sleep(0.01)
            raise ApiError(weather.rng.choice((0, 503)), "the request was not taken")
        is_binding = path.endswith("/binding") and not query
        if (is_binding or (body and CLAIMS in path)) and weather.strikes("lands late"):
            delay = weather.rng.uniform(0, LATEST_LANDING)
            if is_binding:
                self.late_bindings[body["metadata"]["uid"]] = self._loop.now + delay
            self._loop.call_later(delay, self._land_late, method, path, body, known, context=Context())
            await asyncio.sleep(weather.rng.uniform(0, 1))
            raise ApiError(0, "no answer yet")
        answer = self._handle(method, path, body, known, dry_run="dryRun" in (query or {}))
        if method != "GET" and weather.strikes("api loses the answer"):
            await weather.travel(process)
            raise ApiError(0, "the answer was lost")
        return answer

    def _land_late(self, *request):
        try:
            self._handle(*request)
        except ApiError:
            return

    def _handle(self, method, path, body, known, dry_run=False):
        parts = path.split("/")
        if parts[-2] == "nodes":
            return self._node(parts[-1], body)
        if "namespaces" not in parts[:-1]:
            items = copied(list(self.objects[_listed_by(path)].values()))
            return {"metadata": {"resourceVersion": str(self._version)}, "items": items}
        plural, name, action = (*parts[parts.index("namespaces") + 2 :], "", "")[:3]
        if plural == "events":
            return {}
        if not name and body["metadata"]["name"] in self.objects[plural]:
            raise ApiError(409, "it exists")
        if not name:
            return self.put(plural, body | {"status": {}} if plural == CLAIMS else body)
        if not (item := self.objects[plural].get(name)):
            raise ApiError(404, "not found")
        if method == "GET":
            return copied(item)
        options = body.get("deleteOptions", body)
        given = options.get("preconditions") or body["metadata"]
        if any(given[key] != item["metadata"][key] for key in ("uid", "resourceVersion") if key in given):
            raise ApiError(409, "the object has changed")
        if action == "binding":
            return self._bind(item, body, known, dry_run)
        if plural == CLAIMS:
            return self.change_claim(item, _DELETION if method == "DELETE" else body, is_status=action == "status")
        if plural == QUOTAS:
            return self.put(plural, _merged(item, body))
        if action == "status" and "status" not in body:
            item["metadata"]["annotations"] |= body["metadata"]["annotations"]
            return self.put(plural, item)
        if action == "status":
            conditions = {each["type"]: each for each in item["status"].get("conditions", ())}
            for each in body["status"].get("conditions", ()):
                conditions[each["type"]] = conditions.get(each["type"], {}) | each
            item["status"] = _merged(item["status"], body["status"]) | {"conditions": list(conditions.values())}
            return self.put(plural, item)
        if method == "PUT":
            return self.put(plural, body)
        if not options["dryRun"]:
            self._on_evict(item, is_preempted=method == "DELETE")
        return {}

    def change_claim(self, claim, patch, is_status=False):
        part = "status" if is_status else "metadata"
        changed = claim | {part: _merged(claim.get(part, {}), patch[part])}
        before, after = (each.get("status", {}).get("allocation") for each in (claim, changed))
        if before and after and before != after:
            raise ApiError(422, "an allocation cannot be edited")
        if changed.get("status", {}).get("reservedFor") and not after:
            raise ApiError(422, "only an allocated claim can be reserved")
        if before and not after:
            changed["status"].pop("devices", None)
        if "deletionTimestamp" in changed["metadata"] and not changed["metadata"].get("finalizers"):
            self.objects[CLAIMS][claim["metadata"]["name"]] = changed
            self.remove(CLAIMS, claim["metadata"]["name"])
            return copied(changed)
        return copied(claim) if changed == claim else self.put(CLAIMS, changed)

    def delete_claim(self, claim):
        self.change_claim(claim, _DELETION)

    def _node(self, name, patch):
        if not (item := self.objects["nodes"].get(name)):
            raise ApiError(404, "not found")
        if patch and patch["metadata"]["resourceVersion"] != item["metadata"]["resourceVersion"]:
            raise ApiError(409, "the object has changed")
        return self.put("nodes", item | {"spec": item["spec"] | patch["spec"]}) if patch else copied(item)

    def _bind(self, pod, binding, known, dry_run):
        if pod["spec"].get("nodeName") or pod["metadata"].get("deletionTimestamp"):
            raise ApiError(409, "the pod is bound, or being deleted")
        if is_denied(pod) or self._weather.strikes("bind denied"):
            raise ApiError(403, "a webhook denied it")
        if dry_run:
            return {}
        pod["spec"]["nodeName"] = binding["target"]["name"]
        pod["metadata"]["annotations"] |= binding["metadata"]["annotations"]
        pod["status"] |= {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        pod["status"].pop("nominatedNodeName", None)
        self._on_bind(pod, known)
        return self.put("pods", pod)

    @asynccontextmanager
    async def request(self, _method, path, _body, query, _read_timeout):
        chunks = self._watch(_listed_by(path), int(query["resourceVersion"]), int(query["timeoutSeconds"]))
        try:
            yield SimpleNamespace(content=SimpleNamespace(iter_any=lambda: chunks))
        finally:
            await chunks.aclose()

    async def _watch(self, plural, version, seconds):
        weather, history, end = self._weather, self._history[plural], self._loop.now + seconds
        index = sum(each <= version for each, _ in history)
        while self._loop.now < end:
            if index == len(history):
                await Bell.any_of([self._bells[plural]], end - self._loop.now)
                continue
            if weather.strikes("slow"):
                await asyncio.sleep(weather.rng.uniform(0, 3))
            if self.is_down or weather.strikes("watch cut"):
                raise ApiError(0, "the connection was cut")
            if weather.strikes("watch expires"):
                raise ApiError(410, "too old")
            line, index = history[index][1], index + 1
            # The binder relies on the order of this one watch, as Kubernetes promises it, to see a rival's allocation.
            if plural == CLAIMS or not weather.strikes("event lost"):
                yield line * (1 + weather.strikes("repeats"))
