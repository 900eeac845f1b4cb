import pytest
from hypothesis import settings

import topostream
from tests.support.scenario import transcript

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--both-stores", action="store_true", help="Run every live test on Kafka as well as on SQLite.")


@pytest.fixture
def write(tmp_path):
    def write(content, name="log"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def replayed(write):
    """Replays files with these contents; gives the transcript and the summary."""

    def replayed(*contents, **options):
        decisions = []
        paths = [write(content, f"log-{number}") for number, content in enumerate(contents, 1)]
        summary = topostream.replay(paths, on_decision=decisions.append, **options)
        return [transcript(decision) for decision in decisions], summary

    return replayed
