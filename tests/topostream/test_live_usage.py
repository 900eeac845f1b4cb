"""Mistakes in calling the live commands. Each is refused before any server is contacted."""

import asyncio
import subprocess
from unittest.mock import AsyncMock

import pytest

from connectors.kafka.store import close_client
from tests.support.command import COMMAND
from tests.support.stack import environment

RUN = "run", "--kafka", "127.0.0.1:1", "--listen", "0", "--page", "0"
SASL = {"TOPOSTREAM_KAFKA_PROTOCOL": "SASL_SSL", "TOPOSTREAM_KAFKA_USERNAME": "me"}


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (("run", "--kafka", "localhost"), {}, "--kafka must be HOST:PORT"),
        (("tail", "--kafka", "sasl://me:hunter2@localhost:1"), {}, "--kafka must be HOST:PORT"),
        (("run", "--kafka", ""), {}, "--kafka must be HOST:PORT"),
        (("run", "--data", ""), {}, "--data must name a folder"),
        ((*RUN, "--data", "here"), {}, "give --kafka or --data, not both"),
        (("run", "--role", "binder"), {}, "--role goes with --kafka"),
        (("run", "--data-limit", "2GB"), {}, "--data-limit must be a size of at least 1Mi"),
        (("run", "--data-limit", "500m"), {}, "--data-limit must be a size of at least 1Mi"),
        (("tail", "--data", "absent"), {"TOPOSTREAM_KAFKA": "127.0.0.1:1"}, "no topics in absent/topostream.db"),
        (("tail", "--data", "x"), {"TOPOSTREAM_KAFKA": "127.0.0.1:1", "TOPOSTREAM_DATA": "x"}, "no topics in x/"),
        (("tail", "--data", "~nobody-has-this/x"), {}, "no topics in ~nobody-has-this/x"),
        (("audit",), {"TOPOSTREAM_KAFKA": "127.0.0.1:1", "TOPOSTREAM_DATA": "absent"}, "127.0.0.1:1 is unreachable"),
        (("serve", "--kafka", "127.0.0.1:1", "--listen", "0"), {}, "127.0.0.1:1 is unreachable"),
        (("audit", "broken", "--data", "absent"), {}, "give logs or --data, not both"),
        (("replay", "broken", "--data", "absent"), {}, "--data goes with --submit"),
        ((*RUN, "--prefix", "a/b"), {}, "--prefix must be"),
        ((*RUN, "--lease-namespace", "../x"), {}, "--lease-namespace must be"),
        ((*RUN, "--page", "here"), {}, "--page must be"),
        ((*RUN, "--listen", "127.0.0.1:http"), {}, "--listen must be"),
        ((*RUN, "--policy", "absent"), {}, "absent: No such file"),
        ((*RUN, "--simulate", "absent"), {}, "absent: No such file"),
        ((*RUN, "--simulate", "x", "--kubeconfig", "y"), {}, "give one of them"),
        ((*RUN, "--speed", "2"), {}, "--speed goes with --simulate"),
        ((*RUN, "--kubeconfig", "absent"), {}, "the kubeconfig absent cannot be used"),
        ((*RUN, "--kubeconfig", "broken"), {}, "the kubeconfig broken is malformed"),
        (RUN, {"TOPOSTREAM_KAFKA_PASSWORD": "hunter2"}, "which has no SASL"),
        (RUN, SASL, "needs TOPOSTREAM_KAFKA_USERNAME, and"),
        (RUN, SASL | {"TOPOSTREAM_KAFKA_PASSWORD": "hunter2"}, "MECHANISM must be one of"),
        (RUN, SASL | {"TOPOSTREAM_KAFKA_PASSWORD_FILE": "absent"}, "PASSWORD_FILE cannot be read"),
        (RUN, SASL | {"TOPOSTREAM_KAFKA_CA_FILE": "broken"}, "CA_FILE cannot be used"),
        (("tail", "decision", "--kafka", "127.0.0.1:1"), {}, "the topic must be one of decisions,"),
        (("record", "--out", "x"), {}, "give --data or --kafka to save the journal"),
        (("record", "--out", "broken", "--kubeconfig", "broken"), {}, "would be overwritten"),
    ],
)
def test_it_is_named_and_exits_2(arguments, settings, message, tmp_path):
    (tmp_path / "broken").write_text("users:\n- token: hunter2: oops\n")
    options = {"cwd": tmp_path, "env": environment(**settings), "capture_output": True, "text": True, "timeout": 60}
    result = subprocess.run([*COMMAND, *arguments], **options)

    assert result.returncode == 2
    assert message in result.stderr.splitlines()[-1]
    assert "hunter2" not in result.stderr


async def test_a_consumer_that_fails_to_stop_in_an_outage_is_still_disconnected():
    consumer = AsyncMock(**{"stop.side_effect": asyncio.CancelledError})

    await close_client(consumer)

    consumer._client.close.assert_awaited_once()
