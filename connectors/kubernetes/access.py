"""Where the API server is and who we are to it, from a kubeconfig or the pod's service account, as kubectl has it."""

import os
import ssl
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

from connectors.kubernetes.exec_plugin import Credential, run_plugin
from connectors.kubernetes.proxies import proxy_for
from connectors.kubernetes.trimming import Json
from connectors.tls import client_context
from connectors.trouble import Misconfigured

Headers = list[tuple[str, str]]


class Access(NamedTuple):
    configuration: Any  # the client library's
    tls: ssl.SSLContext
    proxy: str | None
    impersonation: Headers
    from_plugin: Credential | None

    @property
    def server(self) -> str:
        return str(self.configuration.host).rstrip("/")

    async def headers(self) -> Headers:
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return [("Authorization", token.strip()), *self.impersonation] if token else self.impersonation


async def load_access(kubeconfig: str | None) -> Access:
    """Without a kubeconfig it uses the pod's service account, or else kubectl's default. Raises Misconfigured."""
    configuration = Configuration()
    in_cluster = not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ
    source = "the pod's service account" if in_cluster else f"the kubeconfig {kubeconfig or '(the default)'}"
    try:
        if in_cluster:
            config.load_incluster_config(configuration)
        impersonation, credential = ([], None) if in_cluster else await _load_kubeconfig(kubeconfig, configuration)
        return Access(configuration, _tls(configuration), _proxy(configuration), impersonation, credential)
    except (config.ConfigException, OSError) as error:
        raise Misconfigured(f"{source} cannot be used: {error}") from None
    except Exception as error:
        # The parser's own message is not shown, since it may quote secrets from the file.
        raise Misconfigured(f"{source} is malformed ({type(error).__name__})") from None


async def _load_kubeconfig(path: str | None, configuration: Any) -> tuple[Headers, Credential | None]:
    if path:
        os.stat(path)  # The library would treat a missing file as an empty one.
    files = KubeConfigMerger(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
    # Of several files, the first that names a context decides. The library would take the last.
    current = next(filter(None, (each.get("current-context") for each in files.config_files.values())), None)
    if not current:
        raise config.ConfigException("it has no current-context" if files.paths else "there is no such file")
    context = files.config["contexts"].get_with_name(current)["context"].value
    entry = files.config["users"].get_with_name(context.get("user"), safe=True)
    user, credential = (entry and entry.value.get("user")) or {}, None
    impersonation = _impersonation(user)
    if plugin := user.pop("exec", None):
        cluster = files.config["clusters"].get_with_name(context["cluster"])["cluster"].value
        credential = await run_plugin(plugin, cluster, os.path.dirname(os.path.abspath(entry.path)))
        user |= credential.user
    await KubeConfigLoader(files.config, current, config_base_path=None).load_and_set(configuration)
    return impersonation, credential


def _impersonation(user: Json) -> Headers:
    """The library drops these keys, and we would then act with all the rights of the user behind them."""
    headers = [(name, user[key]) for key, name in (("as", "User"), ("as-uid", "Uid")) if user.get(key)]
    lists = {"Group": user.get("as-groups") or []}
    lists |= {f"Extra-{quote(key, safe='')}": values for key, values in (user.get("as-user-extra") or {}).items()}
    for name, values in lists.items():
        if not isinstance(values, list):
            raise config.ConfigException("as-groups, and each value of as-user-extra, must be a list")
        headers += ((name, value) for value in values)
    if not all(isinstance(value, str) and value.isprintable() for _, value in headers):
        raise config.ConfigException("the values of as, as-uid, as-groups and as-user-extra must be one line of text")
    if headers and not user.get("as"):
        raise config.ConfigException("as-uid, as-groups and as-user-extra need `as`, the user to act as")
    return [(f"Impersonate-{name}", value) for name, value in headers]


def _tls(configuration: Any) -> ssl.SSLContext:
    context = client_context(configuration.ssl_ca_cert)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _proxy(configuration: Any) -> str | None:
    proxy: str | None = configuration.proxy or proxy_for(configuration.host, os.environ)
    if proxy and urlsplit(proxy).scheme not in ("http", "https"):
        raise config.ConfigException("its proxy, from proxy-url or HTTPS_PROXY, must be an http:// or https:// URL")
    return proxy
