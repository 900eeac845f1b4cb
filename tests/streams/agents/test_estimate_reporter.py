"""What makes the binder start a forecast, and what it does if that fails."""

import asyncio
import shutil
from unittest.mock import AsyncMock

import pytest

from connectors.kafka.security import Security
from connectors.kafka.store import KafkaStore
from streams.agents import estimate_reporter
from streams.agents.live_policy import LivePolicy
from streams.binding.view import View
from streams.model import Policy

OURS = "It waits. (topostream decision default/1 at 2026-01-01T00:00:00Z)"


@pytest.mark.parametrize(
    ("message", "knows_ends", "is_on", "is_started"),
    [(OURS, True, True, True), (OURS, False, True, False), (OURS, True, False, False), ("Theirs.", True, True, False)],
)
def test_a_process_is_started_only_where_it_could_tell_something_and_its_failure_stops_nothing(
    monkeypatch, caplog, message, knows_ends, is_on, is_started
):
    view, events, looks = View(), [], 10
    view.pending["uid"] = {"scheduledMessage": message}
    policy = LivePolicy(Policy(estimate_events=is_on))
    reporter = estimate_reporter.EstimateReporter(KafkaStore("127.0.0.1:1", "test", Security()), view, policy)
    monkeypatch.setattr(reporter, "_knows_ends", AsyncMock(return_value=knows_ends))
    monkeypatch.setattr("sys.executable", shutil.which("false"))
    monkeypatch.setattr(asyncio, "sleep", AsyncMock(side_effect=[None] * looks + [KeyError("still running")]))

    with pytest.raises(KeyError, match="still running"):
        asyncio.run(reporter.run(events.append))

    warning = "estimating when pods start: its process ended with the code 1; retrying"
    assert (caplog.messages, events) == ([warning] * is_started, [])
