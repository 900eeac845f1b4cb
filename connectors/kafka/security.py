"""TLS and SASL for every Kafka client. They come from the environment, so no secret is on a command line."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from connectors.tls import client_context
from connectors.trouble import Misconfigured

PREFIX = "TOPOSTREAM_KAFKA_"

_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_TLS_SETTINGS = ("CA_FILE", "CERT_FILE", "KEY_FILE")
_SASL_SETTINGS = ("MECHANISM", "USERNAME", "PASSWORD", "PASSWORD_FILE")


@dataclass(frozen=True, slots=True)
class Security:
    tls: ssl.SSLContext | None = None
    mechanism: str | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    def client_options(self) -> dict[str, Any]:
        return {
            "security_protocol": ("SASL_" if self.mechanism else "") + ("SSL" if self.tls else "PLAINTEXT"),
            "ssl_context": self.tls,
            "sasl_mechanism": self.mechanism or "PLAIN",
            "sasl_plain_username": self.username,
            "sasl_plain_password": self.password,
        }


def read_security(environment: Mapping[str, str]) -> Security:
    given = {name: environment.get(PREFIX + name, "") for name in ("PROTOCOL", *_TLS_SETTINGS, *_SASL_SETTINGS)}
    protocol = _choice("PROTOCOL", given["PROTOCOL"] or "PLAINTEXT", _PROTOCOLS)
    for part, settings in (("SSL", _TLS_SETTINGS), ("SASL", _SASL_SETTINGS)):
        if part not in protocol and (unused := next(filter(given.get, settings), None)):
            raise Misconfigured(f"{PREFIX}{unused} is set, but {PREFIX}PROTOCOL is {protocol}, which has no {part}")
    tls = _tls(given) if "SSL" in protocol else None
    if "SASL" not in protocol:
        return Security(tls)
    password = given["PASSWORD"] or _password_in(given["PASSWORD_FILE"])
    if not given["USERNAME"] or not password:
        raise Misconfigured(f"{protocol} needs {PREFIX}USERNAME, and {PREFIX}PASSWORD or {PREFIX}PASSWORD_FILE")
    return Security(tls, _choice("MECHANISM", given["MECHANISM"], _MECHANISMS), given["USERNAME"], password)


def _choice(name: str, value: str, allowed: tuple[str, ...]) -> str:
    if value.upper() not in allowed:
        raise Misconfigured(f"{PREFIX}{name} must be one of {', '.join(allowed)}")
    return value.upper()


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


def _password_in(path: str) -> str:
    try:
        return Path(path).read_text("utf-8-sig", errors="replace").rstrip("\r\n") if path else ""
    except OSError as error:
        raise Misconfigured(f"{PREFIX}PASSWORD_FILE cannot be read: {error.strerror}") from None
