"""Chooses the proxy for the API server by kubectl's rules. Python's own rules know no CIDRs, and read netrc."""

from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit


def proxy_for(server: str, environment: Mapping[str, str]) -> str | None:
    """The proxy that HTTPS_PROXY or HTTP_PROXY names, unless the server is local or NO_PROXY covers it."""

    def setting(name: str) -> str:
        return (environment.get(name.upper()) or environment.get(name) or "").strip()

    url = urlsplit(server)
    host, port = url.hostname or "", str(url.port or (443 if url.scheme == "https" else 80))
    exceptions = (each.strip() for each in f"127.0.0.0/8,::1,{setting('no_proxy')}".lower().split(","))
    proxy = setting(f"{url.scheme}_proxy")
    if not proxy or host == "localhost" or any(_covers(each, host, port) for each in exceptions if each):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: str) -> bool:
    """An entry is `*`, a CIDR, or an address or domain with an optional port. Names are not resolved."""
    if entry == "*":
        return True
    name, _, only_port = entry.rpartition(":")
    if not name or (":" in name and not name.endswith("]")):  # There is no port, though IPv6 has colons.
        name, only_port = entry, ""
    if only_port not in ("", port):
        return False
    with suppress(ValueError):
        address = ip_address(host)
        with suppress(ValueError):
            return address in ip_network(name.strip("[]"), strict=False)
        return False
    if name.startswith((".", "*.")):  # subdomains only
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}")
