"""Runs the Dockerfile's steps in a folder that stands for the image's root, and tries the result. No image is built.

The base is conda-forge's Python of the same version, and every step runs as the present user. Whatever this file does
not know of Docker's syntax is an error, so that no step is passed over.
"""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
from pathlib import Path

_GLOBS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def instructions(dockerfile):
    lines = [line for line in dockerfile.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    return [tuple(line.split(maxsplit=1)) for line in "\n".join(lines).replace("\\\n", "").splitlines()]


def is_ignored(path, dockerignore):
    """A pattern starts at the context's root and covers what is below its match. The last one that matches decides."""
    ignored = False
    for line in map(str.strip, dockerignore.splitlines()):
        if line and not line.startswith("#"):
            assert not re.search(r"[\[\\]", line), f"cannot read the pattern {line}"
            parts = re.findall(r"\*\*/?|.", line.removeprefix("!").strip("/"))
            if re.fullmatch("".join(_GLOBS.get(part, re.escape(part)) for part in parts) + "(/.*)?", path):
                ignored = not line.startswith("!")
    return ignored


class Build:
    """It has a method for each instruction."""

    def __init__(self, context, root):
        self.context, self.root, self.folder = context, root, root
        self.variables, self.uid, self.entry, self.arguments = {}, 0, [], []

    def follow(self, steps):
        for word, rest in steps:
            assert word.isupper(), f"cannot read the instruction {word}"
            assert not rest.startswith("--"), f"cannot read the options of {word} {rest}"
            getattr(self, f"_{word.lower()}")(rest)
        return self

    def run(self, *command, **options):
        path = os.pathsep.join([str(self.root / "usr/local/bin"), os.defpath])
        environment = os.environ | {"PATH": path} | self.variables
        return subprocess.run(command, cwd=self.folder, env=environment, check=True, **options)

    def _from(self, base):
        version = re.fullmatch(r"python:(3\.\d+)-slim", base)[1]
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", self.root / "usr/local", f"python={version}", "pip"], check=True)

    def _copy(self, paths):
        *sources, target = paths.split()
        rules = (self.context / ".dockerignore").read_text()
        for source in (self.context / each for each in sources):
            files = [each for each in (source, *source.rglob("*")) if each.is_file()]
            files = [each for each in files if not is_ignored(each.relative_to(self.context).as_posix(), rules)]
            assert files, f"{source.name} is not in the build's context"
            for file in files:
                below = file.relative_to(source) if source.is_dir() else file.name * target.endswith("/")
                (copy := self._inside(target) / below).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, copy, follow_symlinks=False)

    def _run(self, command):
        self.run("sh", "-c", self._rooted(command), stdout=subprocess.DEVNULL)

    def _env(self, pairs):
        assert not re.search(r"""["'$]""", pairs), f"cannot read ENV {pairs}"
        self.variables |= dict(pair.split("=", 1) for pair in self._rooted(pairs).split())

    def _workdir(self, path):
        self.folder = self._inside(path)
        self.folder.mkdir(parents=True, exist_ok=True)

    def _user(self, ids):
        self.uid = int(ids.partition(":")[0])  # The kubelet can check runAsNonRoot only against a number.

    def _entrypoint(self, words):
        self.entry = json.loads(words)

    def _cmd(self, words):
        self.arguments = json.loads(words)

    def _inside(self, path):
        return self.root / path.lstrip("/") if path.startswith("/") else self.folder / path

    def _rooted(self, text):
        """Moves each absolute path into the folder."""
        return re.sub(r"""(?<![^\s=<>"'])/""", f"{self.root}/", text)


if __name__ == "__main__":
    context, root = map(Path, sys.argv[1:])
    image = Build(context, root).follow(instructions((context / "Dockerfile").read_text()))

    assert image.uid > 0, "the image runs as root"
    assert Path(image.variables["TOPOSTREAM_DATA"]).stat().st_mode & stat.S_IWOTH, "its user cannot write its data"
    assert all(each.exists() for each in image.folder.rglob("*")), "it has a link that leads nowhere"
    assert "replay" in image.run(*image.entry, *image.arguments, stdout=subprocess.PIPE, text=True).stdout
    image.run("python", Path(__file__).with_name("smoke.py"), "the Dockerfile's steps")
