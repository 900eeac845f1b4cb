"""The stand-in for `docker build`. `make check-install` runs it on our Dockerfile."""

import subprocess

import pytest

from tests.install.image import Build, instructions, is_ignored


@pytest.mark.parametrize(
    ("path", "ignored"),
    [
        (".git/config", True),
        ("config/.keep", False),
        ("streams/model/__pycache__/pod.pyc", True),
        ("__pycache__/a.pyc", True),
        ("docs/page.md", True),
        ("docs/kept.md", False),
        ("streams/docs/a.py", False),
        ("docs.py", False),
    ],
)
def test_patterns_mean_what_they_do_to_docker(path, ignored):
    assert is_ignored(path, "# a comment\n.*\n**/__pycache__\n/docs/\n!docs/kept.md\n") == ignored


@pytest.fixture
def build(tmp_path):
    for path, text in {".dockerignore": "**/*.log\nnotes", "notes": "", "a": "1", "b/c": "2", "b/d.log": ""}.items():
        (file := tmp_path / "context" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return lambda text: Build(tmp_path / "context", tmp_path / "root").follow(instructions(text))


def test_the_steps_stay_in_the_folder(build):
    root = build("WORKDIR /w\nCOPY a b /in/\nCOPY a e\nENV OUT=/w/out\nRUN cat /in/a \\\n# why\n /in/c e >$OUT").root

    assert {str(each.relative_to(root)): each.read_text() for each in root.glob("*/*")} == {
        "in/a": "1",
        "in/c": "2",
        "w/e": "1",
        "w/out": "121",
    }


@pytest.mark.parametrize("step", ["COPY notes .", "COPY absent .", "COPY --chown=1 a .", "ADD a .", "RUN false"])
def test_a_step_that_fails_or_is_not_known_stops_the_build(build, step):
    with pytest.raises((AssertionError, AttributeError, subprocess.CalledProcessError)):
        build(f"WORKDIR /w\n{step}")
