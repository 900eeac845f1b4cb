"""Opens a raw connection to a broker, since the clients hide why they could not connect."""

import asyncio
import ssl
from collections.abc import Sequence
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator, collect_hosts
from aiokafka.protocol.metadata import MetadataRequest

from connectors.kafka.security import PREFIX, Security
from connectors.kafka.tokens import NoToken
from connectors.trouble import Misconfigured, described

PROBE_SECONDS = 5


class _TokenRefused(Exception):
    pass


class _CheckedLogin(OAuthAuthenticator):  # type: ignore[misc]
    """A broker refuses a token with a challenge and no error code (RFC 7628), which aiokafka takes for success."""

    async def step(self, payload: bytes | None) -> Any:
        if payload:
            raise _TokenRefused
        return await super().step(payload)


class _ProbeConnection(AIOKafkaConnection):  # type: ignore[misc]
    def authenticator_oauth(self) -> _CheckedLogin:
        return _CheckedLogin(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


async def probe(addresses: Sequence[str], security: Security) -> str | None:
    """Why no broker can be used now, or None if one can. Raises Misconfigured if waiting would not help."""
    if not (tokens := security.tokens):
        return await _any_broker(addresses, security)
    try:
        # A key may have been withdrawn since we got the first token, so a second is tried.
        for _ in range(2):
            token = await tokens.token()  # Here a slow issuer does not count against the broker's time.
            try:
                return await _any_broker(addresses, security)
            except _TokenRefused:
                tokens.discard(token)
    except NoToken as error:
        if error.is_final:
            raise Misconfigured(str(error)) from None
        return f"waiting for a token ({error})"
    advice = f"compare its issuer, audience and scope, and {PREFIX}OAUTH_EXTENSIONS, with what the broker expects"
    raise Misconfigured(f"Kafka at {','.join(addresses)} refused the token from {tokens.source}; {advice}")


async def _any_broker(addresses: Sequence[str], security: Security) -> str | None:
    cause = None
    for host, port, _ in collect_hosts(addresses):
        connection = _ProbeConnection(host, port, **security.client_options())
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                await connection.connect()
                await connection.send(MetadataRequest([]))
            return None
        except (errors.SaslAuthenticationFailed, errors.AuthenticationFailedError):
            if security.tokens:
                raise _TokenRefused from None
            whose = f"{security.username!r} ({security.mechanism})"
            raise Misconfigured(f"Kafka at {host}:{port} refused the user name or password of {whose}") from None
        except (errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError):
            raise Misconfigured(f"Kafka at {host}:{port} does not offer SASL {security.mechanism}") from None
        except ssl.SSLCertVerificationError as error:
            advice = f"{error.verify_message}; see {PREFIX}CA_FILE"
            raise Misconfigured(f"the certificate of Kafka at {host}:{port} is not trusted: {advice}") from None
        except (ConnectionResetError, ssl.SSLError, errors.KafkaError):
            cause = f"it closed the connection; does {PREFIX}PROTOCOL match its listener?"
        except NoToken:
            raise
        except OSError as error:
            cause = described(error)
        finally:
            connection.close()
    return f"unreachable ({cause})"
