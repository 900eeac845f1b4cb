"""`--report`: one page of HTML that needs no other file."""

import os
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from connectors.logs.writer import open_lines
from streams.model import Json
from topostream.inputs import FilePath
from topostream.text.layout import Best, Section
from topostream.text.terminal import printable
from topostream.web import plots

ASSETS = Path(__file__).with_name("assets")
ROWS = 200  # in each list


class Report:
    def __init__(self, write: Callable[[bytes], object], source: str) -> None:
        self._write, self._source = write, source

    def write(self, title: str, sections: Iterable[Section], figures: Iterable[plots.Plot], maps: list[Json]) -> None:
        import jinja2  # Imported here, so that other commands start faster.

        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(ASSETS),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=lambda value: printable(value) if type(value) in (str, Best) else value,
        )
        environment.tests["best"] = lambda cell: isinstance(cell, Best)
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
        script = "".join(_asset(name) for name in ("dom.js", "map.js", "report.js"))
        page = environment.get_template("report.html").render(
            title=title,
            source=self._source,
            sections=[each for each in sections if each.lines],
            rows=ROWS,
            plots=list(figures),
            width=plots.WIDTH,
            height=plots.HEIGHT,
            maps=maps,
            style=_asset("base.css") + _asset("map.css") + _asset("report.css"),
            script=script,
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        )
        self._write(page.encode())


@contextmanager
def open_report(path: FilePath | None, source: str) -> Iterator[Report | None]:
    """Opens the file before the run, so that a bad path fails at once. The file appears only when complete."""
    if path is None:
        yield None
        return
    with open_lines(os.fspath(path)) as write:
        yield Report(write, source)


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")
