"""TLS and SASL for every Kafka client. They come from the environment, so no secret is on a command line."""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from connectors.kafka.tokens import FileTokens, IssuedTokens, NoToken, Tokens
from connectors.kubernetes.proxies import proxy_for
from connectors.tls import client_context
from connectors.trouble import Misconfigured

PREFIX = "TOPOSTREAM_KAFKA_"

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_OAUTH = "OAUTHBEARER"
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", _OAUTH)
_TLS_SETTINGS = ("CA_FILE", "CERT_FILE", "KEY_FILE")
_PASSWORD_SETTINGS = ("USERNAME", "PASSWORD", "PASSWORD_FILE")
_ISSUER_SETTINGS = tuple(
    f"OAUTH_{name}" for name in ("TOKEN_URL", "CLIENT_ID", "CLIENT_SECRET", "CLIENT_SECRET_FILE", "SCOPE", "CA_FILE")
)
_OAUTH_SETTINGS = (*_ISSUER_SETTINGS, "OAUTH_TOKEN_FILE", "OAUTH_EXTENSIONS")
_SASL_SETTINGS = ("MECHANISM", *_PASSWORD_SETTINGS, *_OAUTH_SETTINGS)
_EXTENSION = re.compile(r"(?!auth=)([A-Za-z]+)=([ -~]+)")


@dataclass(frozen=True, slots=True)
class Security:
    tls: ssl.SSLContext | None = None
    mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tokens: Tokens | None = None

    def client_options(self) -> dict[str, Any]:
        return {
            "security_protocol": ("SASL_" if self.mechanism else "") + ("SSL" if self.tls else "PLAINTEXT"),
            "ssl_context": self.tls,
            "sasl_mechanism": self.mechanism or "PLAIN",
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
            "sasl_oauth_token_provider": self.tokens,
        }


def read_security(environment: Mapping[str, str]) -> Security:
    given = {name: environment.get(PREFIX + name, "") for name in ("PROTOCOL", *_TLS_SETTINGS, *_SASL_SETTINGS)}
    protocol = _choice("PROTOCOL", given["PROTOCOL"] or "PLAINTEXT", _PROTOCOLS)
    for part, settings in (("SSL", _TLS_SETTINGS), ("SASL", _SASL_SETTINGS)):
        if part not in protocol:
            _refuse_any(given, settings, f"{PREFIX}PROTOCOL is {protocol}, which has no {part}")
    tls = _tls(given) if "SSL" in protocol else None
    if "SASL" not in protocol:
        return Security(tls)
    if given["MECHANISM"].upper() == _OAUTH:
        _refuse_any(given, _PASSWORD_SETTINGS, f"{_OAUTH} does not use it")
        return Security(tls, _OAUTH, tokens=_tokens(given, environment))
    _refuse_any(given, _OAUTH_SETTINGS, f"{PREFIX}MECHANISM is not {_OAUTH}")
    password = _secret(given, "PASSWORD")
    if not given["USERNAME"] or not password:
        raise Misconfigured(f"{protocol} needs {PREFIX}USERNAME, and {PREFIX}PASSWORD or {PREFIX}PASSWORD_FILE")
    return Security(tls, _choice("MECHANISM", given["MECHANISM"], _MECHANISMS), given["USERNAME"], password)


def _choice(name: str, value: str, allowed: tuple[str, ...]) -> str:
    if value.upper() not in allowed:
        raise Misconfigured(f"{PREFIX}{name} must be one of {', '.join(allowed)}")
    return value.upper()


def _refuse_any(given: Mapping[str, str], settings: tuple[str, ...], reason: str) -> None:
    if unused := next(filter(given.get, settings), None):
        raise Misconfigured(f"{PREFIX}{unused} is set, but {reason}")


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    setting = "CA_FILE"
    try:
        context = client_context(given["CA_FILE"] or None)
        if given["CERT_FILE"] or given["KEY_FILE"]:
            setting = f"CERT_FILE or {PREFIX}KEY_FILE"
            context.load_cert_chain(given["CERT_FILE"], given["KEY_FILE"] or None, password="")
    except OSError as error:
        raise Misconfigured(f"{PREFIX}{setting} cannot be used: {error.strerror}") from None
    return context


def _secret(given: Mapping[str, str], name: str) -> str:
    return given[name] or _text_in(given, f"{name}_FILE")


def _text_in(given: Mapping[str, str], name: str) -> str:
    try:
        return Path(given[name]).read_text("utf-8-sig", errors="replace").rstrip("\r\n") if given[name] else ""
    except OSError as error:
        raise Misconfigured(f"{PREFIX}{name} cannot be read: {error.strerror}") from None


def _tokens(given: Mapping[str, str], environment: Mapping[str, str]) -> Tokens:
    extensions = _extensions(given["OAUTH_EXTENSIONS"])
    if path := given["OAUTH_TOKEN_FILE"]:
        _refuse_any(given, _ISSUER_SETTINGS, f"the token comes from {PREFIX}OAUTH_TOKEN_FILE")
        _text_in(given, "OAUTH_TOKEN_FILE")  # A wrong path is refused now. Later, a missing file is waited for.
        return FileTokens(path, extensions)
    url, client = given["OAUTH_TOKEN_URL"], given["OAUTH_CLIENT_ID"]
    if not (url and client and _secret(given, "OAUTH_CLIENT_SECRET")):
        issued = f"{PREFIX}OAUTH_TOKEN_URL with _OAUTH_CLIENT_ID, and _OAUTH_CLIENT_SECRET or _OAUTH_CLIENT_SECRET_FILE"
        raise Misconfigured(f"{_OAUTH} needs {PREFIX}OAUTH_TOKEN_FILE, or else {issued}")
    if not _is_plain_url(url):
        raise Misconfigured(f"{PREFIX}OAUTH_TOKEN_URL must be an https:// or http:// URL, with no user or password")
    try:
        tls = client_context(given["OAUTH_CA_FILE"] or None)
    except OSError as error:
        raise Misconfigured(f"{PREFIX}OAUTH_CA_FILE cannot be used: {error.strerror}") from None

    def secret() -> str:
        """Its file is read for each request, so a new secret needs no restart."""
        try:
            return _secret(given, "OAUTH_CLIENT_SECRET")
        except Misconfigured as error:
            raise NoToken(str(error)) from None

    from connectors.kafka.issuer import Issuer  # Its HTTP client is slow to load.

    issuer = Issuer(url, client, secret, given["OAUTH_SCOPE"], tls, proxy_for(url, environment))
    return IssuedTokens(str(issuer), issuer.fetch, extensions)


def _is_plain_url(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
        return has_address and parts.scheme in ("https", "http") and "@" not in parts.netloc
    return False


def _extensions(listed: str) -> dict[str, str]:
    found = [_EXTENSION.fullmatch(each.strip()) for each in listed.split(",") if each.strip()]
    if not all(found):
        raise Misconfigured(f"{PREFIX}OAUTH_EXTENSIONS must be NAME=VALUE with commas between; a name is of letters")
    return {each[1]: each[2] for each in found if each}
