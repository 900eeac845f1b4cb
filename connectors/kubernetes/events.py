"""Kubernetes Events, which `kubectl describe` shows."""

import os
from hashlib import sha256
from urllib.parse import quote

from connectors.kubernetes.api import Api
from connectors.kubernetes.trimming import Json

_LONGEST_MESSAGE = 1024


def about_pod(pod: Json, reason: str, message: str, time: str) -> Json:
    involved = {"kind": "Pod"} | {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
    return _event(involved, "Warning" if reason.startswith("Failed") else "Normal", reason, message, time)


def about_node(name: str, reason: str, message: str, time: str) -> Json:
    """The kubelet gives a Node's name as its UID, so `kubectl describe node` looks for that."""
    return _event({"kind": "Node", "name": name, "uid": name}, "Warning", reason, message, time)


def about_quota(involved: Json, message: str, since: str) -> Json:
    """Its name follows from its content, so the API server refuses to have it twice."""
    suffix = sha256(f"{involved['uid']} {since} {message}".encode()).hexdigest()[:16]
    return _event(involved, "Warning", "InvalidQuota", message, since, suffix)


def joined(message: str, ending: str) -> str:
    """If the two are too long for an Event, it is the first that is cut."""
    if not ending:
        return message
    most = _LONGEST_MESSAGE - len(ending) - 1
    return f"{message if len(message) <= most else message[: most - 3] + '...'} {ending}"


async def post(api: Api, event: Json) -> None:
    namespace = event["involvedObject"].get("namespace", "default")
    await api.call("POST", f"/api/v1/namespaces/{quote(namespace, safe='')}/events", event)


def _event(involved: Json, event_type: str, reason: str, message: str, time: str, suffix: str = "") -> Json:
    return {
        "metadata": {"name": f"{involved['name'][:200].rstrip('.-')}.{suffix or os.urandom(8).hex()}"},
        "involvedObject": {"apiVersion": "v1"} | involved,
        "type": event_type,
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "source": {"component": "topostream"},
        "reportingComponent": "topostream",
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    }
