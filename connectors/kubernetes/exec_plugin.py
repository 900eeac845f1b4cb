"""Runs a kubeconfig's exec plugin. The library's runner has no time limit, and forgets a certificate's expiry."""

import asyncio
import os
import sys
import time
from base64 import b64encode
from contextlib import suppress
from datetime import datetime
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

import orjson
from kubernetes_asyncio.config import ConfigException

from connectors.kubernetes.trimming import Json

_LONGEST_RUN_SECONDS = 300  # A person may have to log in.
_ASSUMED_LIFE_SECONDS = 600  # of a credential without an expiry
_OF_THE_CLUSTER = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")
_EXTENSION = "client.authentication.k8s.io/exec"


class Credential(NamedTuple):
    user: Json  # as a kubeconfig's user would spell it
    expires: float  # in seconds since 1970
    took: float  # how many seconds the plugin ran


async def run_plugin(plugin: Json, cluster: Json, folder: str) -> Credential:
    """`folder` is that of the kubeconfig. The plugin writes to our standard error, as it would to kubectl's."""
    command = os.path.join(folder, plugin["command"]) if os.sep in plugin["command"] else plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin and sys.stdin.isatty())
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {key: cluster[key] for key in _OF_THE_CLUSTER if key in cluster}
        extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
        spec["cluster"]["config"] = extensions.get(_EXTENSION)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {each["name"]: each["value"] for each in plugin.get("env") or ()}
    environment["KUBERNETES_EXEC_INFO"] = orjson.dumps(request).decode()

    started = time.monotonic()
    process = await asyncio.create_subprocess_exec(
        command, *plugin.get("args") or (), env=environment, stdin=None if interactive else DEVNULL, stdout=PIPE
    )
    try:
        async with asyncio.timeout(_LONGEST_RUN_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        raise ConfigException(f"its exec plugin {command} gave no answer in {_LONGEST_RUN_SECONDS} s") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise ConfigException(f"its exec plugin {command} exited with {process.returncode}")
    try:
        return _credential(orjson.loads(output)["status"], time.monotonic() - started)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ConfigException(f"its exec plugin {command} printed no token, and no certificate with a key") from None


def _credential(status: Json, took: float) -> Credential:
    user = {"token": status["token"]} if status.get("token") else {}
    if status.get("clientCertificateData") or not user:
        user["client-certificate-data"] = b64encode(status["clientCertificateData"].encode())
        user["client-key-data"] = b64encode(status["clientKeyData"].encode())
    given = status.get("expirationTimestamp")
    expires = datetime.fromisoformat(given).timestamp() if given else time.time() + _ASSUMED_LIFE_SECONDS
    return Credential(user, expires, took)
