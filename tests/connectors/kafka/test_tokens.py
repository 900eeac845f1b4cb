"""OAuth's settings, and tokens from an issuer that misbehaves. tests/live has the broker's side."""

import asyncio

import pytest

from connectors.kafka import tokens
from connectors.kafka.security import read_security
from connectors.kafka.tokens import NoToken
from connectors.trouble import Misconfigured
from tests.support.servers.issuer import SECRET, Issuer, signed_token
from tests.support.servers.processes import LOOPBACK, eventually, free_ports, make_certificate


@pytest.fixture(scope="module")
def certificate_and_key(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("issuer"), "issuer")


@pytest.fixture
def issuer(certificate_and_key):
    with Issuer(*certificate_and_key) as running:
        yield running


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(tokens, "monotonic", lambda: now[0])
    return (now := [0.0])


def tokens_of(issuer, **changes):
    settings = {"PROTOCOL": "SASL_SSL"} | issuer.settings | changes
    return read_security({f"TOPOSTREAM_KAFKA_{key}": str(value) for key, value in settings.items()}).tokens


def token_from(source):
    return asyncio.run(source.token())


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"PROTOCOL": "SSL"}, "MECHANISM is set, but"),
        ({"MECHANISM": "PLAIN"}, "OAUTH_TOKEN_URL is set, but .*MECHANISM is not OAUTHBEARER"),
        ({"PASSWORD": "horse"}, "PASSWORD is set, but OAUTHBEARER does not use it"),
        ({"OAUTH_TOKEN_FILE": "token"}, "OAUTH_TOKEN_URL is set, but the token comes from"),
        ({"OAUTH_CLIENT_SECRET": ""}, "OAUTHBEARER needs"),
        ({"OAUTH_CLIENT_SECRET": "", "OAUTH_CLIENT_SECRET_FILE": "absent"}, "SECRET_FILE cannot be read"),
        ({"OAUTH_CA_FILE": "absent"}, "OAUTH_CA_FILE cannot be used"),
        *(({"OAUTH_TOKEN_URL": url}, "must be an https") for url in (f"https://me:horse@{LOOPBACK}", "x", "http://[")),
        *(({"OAUTH_EXTENSIONS": each}, "must be NAME=VALUE") for each in ("a", "auth=horse", "a=b\x01c=d", "a_b=c")),
    ],
)
def test_a_wrong_setting_is_named_and_not_shown(changes, named, issuer):
    with pytest.raises(Misconfigured, match=named) as raised:
        tokens_of(issuer, **changes)

    assert "horse" not in str(raised.value)


def test_extensions_reach_the_client(issuer):
    assert tokens_of(issuer, OAUTH_EXTENSIONS="a=b=c, pool=x y,").extensions() == {"a": "b=c", "pool": "x y"}


async def test_clients_in_several_threads_share_one_request_even_if_the_first_gives_up(issuer):
    source = tokens_of(issuer)
    first = asyncio.create_task(source.token())
    await asyncio.sleep(0)
    first.cancel()

    got = await asyncio.gather(source.token(), *(asyncio.to_thread(token_from, source) for _ in range(4)))

    assert got == issuer.issued * 5


@pytest.mark.parametrize(("expires_in", "life"), [(100, 100), ("100", 100), (None, 1000), ("soon", 1000)])
def test_a_token_is_renewed_at_half_of_its_life_and_used_meanwhile(expires_in, life, issuer, clock):
    issuer.fault = 200, {"access_token": (first := signed_token(issuer.key, 1000)), "expires_in": expires_in}
    assert token_from(source := tokens_of(issuer)) == first
    issuer.fault, clock[0] = None, 0.4 * life
    assert (token_from(source), issuer.requests) == (first, 1)

    clock[0] = 0.6 * life

    assert token_from(source) == first
    assert [eventually(lambda: (token := token_from(source)) != first and token)] == issuer.issued


def test_an_outage_costs_nothing_until_the_token_runs_out_and_is_retried_with_pauses(issuer, clock, caplog):
    first = token_from(source := tokens_of(issuer))
    issuer.fault, clock[0] = (404, {}), 2000
    eventually(lambda: token_from(source) == first and "renewing the token for Kafka" in caplog.text)

    clock[0] = 3500
    for _ in range(20):
        with pytest.raises(NoToken, match="status 404") as raised:
            token_from(source)
    assert not raised.value.is_final
    assert issuer.requests <= 3

    issuer.fault, clock[0] = None, 3510
    assert token_from(source) == issuer.issued[1]


def test_a_secret_in_a_file_is_read_anew(issuer, clock, tmp_path):
    (file := tmp_path / "secret").write_text(SECRET + "\n")
    token_from(source := tokens_of(issuer, OAUTH_CLIENT_SECRET="", OAUTH_CLIENT_SECRET_FILE=file))
    file.write_text("another")
    issuer.secret, clock[0] = "another", 4000

    assert token_from(source) == issuer.issued[1]


@pytest.mark.parametrize(
    ("fault", "named", "is_final"),
    [
        ((400, {"error": "invalid_scope", "error_description": SECRET}), r"request .* \(invalid_scope\)", True),
        ((401, {"error": SECRET}), r"id or secret .* \(status 401\)", True),
        ((307, {}), "status 307 and no token", True),
        ((200, [SECRET]), "status 200 and no token", True),
        ((200, {"access_token": f"{SECRET}\x01"}), "no token", True),
        ((429, {"error": "access_denied"}), "status 429", False),
        ((500, {"error": "invalid_client"}), "status 500", False),
    ],
)
def test_only_a_reply_that_may_change_is_retried(fault, named, is_final, issuer):
    issuer.fault = fault

    with pytest.raises(NoToken, match=named) as raised:
        token_from(tokens_of(issuer))

    assert (raised.value.is_final, issuer.requests, SECRET in str(raised.value)) == (is_final, 1, False)


def test_an_absent_issuer_is_an_outage_and_an_untrusted_one_gets_no_secret(issuer):
    with pytest.raises(NoToken, match="is unreachable") as absent:
        token_from(tokens_of(issuer, OAUTH_TOKEN_URL=f"https://{LOOPBACK}:{free_ports(1)[0]}"))
    with pytest.raises(NoToken, match="is not trusted") as untrusted:
        token_from(tokens_of(issuer, OAUTH_CA_FILE=""))

    assert (absent.value.is_final, untrusted.value.is_final, issuer.requests) == (False, True, 0)
