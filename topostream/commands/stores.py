"""The options that say where a pipeline's topics are: `--kafka`, or else `--data`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from connectors.trouble import Misconfigured

if TYPE_CHECKING:
    from connectors.topics.store import TopicStore


class _Inherited(str):
    """A value that came from the environment, and not from the command line."""


def _with_source(context: typer.Context, option: typer.CallbackParam, value: str | None) -> str | None:
    source = context.get_parameter_source(option.name or "")
    return _Inherited(value) if source and source.name == "ENVIRONMENT" else value


Kafka = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", envvar="TOPOSTREAM_KAFKA", callback=_with_source, help="Brokers, with commas between."
    ),
]
Data = Annotated[
    str | None,
    typer.Option(
        "--data",
        metavar="DIR",
        envvar="TOPOSTREAM_DATA",
        callback=_with_source,
        help="Without Kafka: the folder of the topics. Default: ~/.local/state/topostream.",
    ),
]
Prefix = Annotated[
    str, typer.Option(metavar="NAME", envvar="TOPOSTREAM_PREFIX", help="Topics are NAME.pods and so on.")
]


def usual_folder() -> str:
    return os.path.expanduser(os.path.join(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "topostream"))


@dataclass(frozen=True)
class Pipeline:
    """A flag overrides both variables, and Kafka's variable overrides the folder's."""

    kafka: str | None
    data: str | None
    prefix: str

    @property
    def typed(self) -> str | None:
        """The flag that was given on the command line."""
        values = {"--kafka": self.kafka, "--data": self.data}
        flags = [flag for flag, value in values.items() if not isinstance(value, _Inherited | None)]
        if len(flags) > 1:
            raise Misconfigured("give --kafka or --data, not both")
        return flags[0] if flags else None

    @property
    def uses_kafka(self) -> bool:
        return self.kafka is not None and self.typed != "--data"

    @property
    def is_known(self) -> bool:
        """Whether an option leads to one, or a scheduler has run with none."""
        return self.kafka is not None or self.data is not None or Path(usual_folder(), f"{self.prefix}.db").exists()

    def store(self, data_limit: int | None = None) -> "TopicStore":
        from connectors.stores import DATA, KAFKA, store_at

        if self.uses_kafka:
            return store_at(KAFKA, self.kafka or "", self.prefix)
        if self.data == "":
            raise Misconfigured("--data must name a folder")
        return store_at(DATA, self.data or usual_folder(), self.prefix, data_limit)
