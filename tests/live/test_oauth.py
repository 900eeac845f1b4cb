"""SASL OAUTHBEARER, against Kafka's own validator of JWTs."""

import subprocess
import sys
import time

import pytest
from aiokafka import errors
from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

from connectors.kafka.probe import probe
from connectors.kafka.security import read_security
from connectors.trouble import Misconfigured
from tests.support.cluster_state import bound
from tests.support.objects import GPU, pod, server
from tests.support.servers.issuer import SECRET, Issuer, signed_token
from tests.support.servers.processes import LOOPBACK, ROOT, eventually
from tests.support.stack import environment
from tests.support.users import warnings_in

pytestmark = pytest.mark.only_on("kafka")


@pytest.fixture
def issuer(kafka):
    with Issuer(kafka.certificate, kafka.key) as running:
        yield running


def variables(kafka, settings, **changes):
    settings = {"PROTOCOL": "SASL_SSL", "CA_FILE": kafka.certificate, "MECHANISM": "OAUTHBEARER"} | settings | changes
    named = {f"TOPOSTREAM_KAFKA_{key}": str(value) for key, value in settings.items()}
    return named | {"TOPOSTREAM_KAFKA": kafka.secure_address}


def test_every_client_outlives_its_tokens_and_an_outage_of_the_issuer(stack, kube, kubeconfig, issuer):
    issuer.seconds = 4
    settings = variables(stack.kafka, issuer.settings, OAUTH_EXTENSIONS="logicalCluster=lkc-1, identityPoolId=pool-2")
    kube.create(*server("a"), pod("first", {GPU: 1}))
    worker = stack.spawn("run", "--kubeconfig", kubeconfig, "--verbose", **settings).ready()
    assert bound(kube, "first") == "a gpu 0"

    so_far, quiet_from = len(issuer.issued), len(worker.log)
    eventually(lambda: len(issuer.issued) >= so_far + 3, "each session has ended")
    kube.create(pod("second", {GPU: 1}))
    assert bound(kube, "second") == "a gpu 1"
    assert [line for line in warnings_in(worker.log[quiet_from:]) if "starting again" in line] == []

    issuer.fault = 503, {}
    worker.says(f"waiting for a token (the issuer at {LOOPBACK}:{issuer.server_port} answered with status 503)")
    assert worker.get("/readyz")[0] == 503
    kube.create(pod("third", {GPU: 1}))
    issuer.fault = None
    assert bound(kube, "third") == "a gpu 2"
    assert stack.transcript() == ["first -> a gpu 0", "second -> a gpu 1", "third -> a gpu 2"]

    estimator = sys.executable, "-m", "streams.agents.estimator", "--kafka", stack.kafka.secure_address, stack.prefix
    assert subprocess.run(estimator, env=environment(**settings), cwd=ROOT, capture_output=True).stdout == b"{}"

    issuer.secret = "another"
    assert worker.popen.wait(60) == 2
    assert "refused the id or secret of the client 'scheduler' (invalid_client)" in worker.log.splitlines()[-1]
    assert [each for each in (SECRET, *issuer.issued) if each[-12:] in worker.log] == []


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"OAUTH_CLIENT_SECRET": "wrong-horse"}, "refused the id or secret"),
        ({"OAUTH_SCOPE": "another-audience"}, "refused the token from the issuer"),
    ],
)
def test_a_refusal_ends_a_command(changes, named, stack, issuer):
    result = stack.command("tail", **variables(stack.kafka, issuer.settings, **changes))

    assert (result.returncode, named in result.stderr) == (2, True), result.stderr
    assert [each for each in ("horse", *issuer.issued) if each in result.stderr] == []


async def test_a_token_that_the_broker_no_longer_takes_is_replaced(kafka, issuer):
    security = read_security(variables(kafka, issuer.settings))
    issuer.fault = 200, {"access_token": signed_token(kafka.key, -60), "expires_in": 3600}
    await security.tokens.token()
    issuer.fault = None

    assert await probe([kafka.secure_address], security) is None
    assert issuer.requests == 2


async def test_the_broker_ends_a_session_with_its_token_and_the_file_is_read_anew(kafka, tmp_path):
    (file := tmp_path / "token").write_text(signed_token(kafka.key, 2) + "\n")
    security, addresses = read_security(variables(kafka, {"OAUTH_TOKEN_FILE": file})), [kafka.secure_address]
    session = await create_conn(*kafka.secure_address.split(":"), **security.client_options())
    assert (await session.send(MetadataRequest([]))).brokers

    time.sleep(3.2)
    with pytest.raises(errors.KafkaConnectionError):
        await session.send(MetadataRequest([]))
    assert await probe(addresses, security) == f"waiting for a token (the token in the file {file} has expired)"

    file.write_text(signed_token(kafka.key))
    assert await probe(addresses, security) is None

    file.write_text(signed_token(kafka.key)[:-8] + "A" * 8)
    with pytest.raises(Misconfigured, match="refused the token from the file"):
        await probe(addresses, security)
