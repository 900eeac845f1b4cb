"""Writes the plain manifests and the chart's schema. `make manifests` runs it."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml
from pydantic.json_schema import GenerateJsonSchema

from streams.model import Policy

CONFIG = Path(__file__).parent
SCHEMA = CONFIG / "chart/values.schema.json"
RBAC = "topostream/templates/rbac.yaml"

_GENERATED = "# `make manifests` writes this file from config/chart.\n"
_NAMESPACE = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: topostream\n"
_IMAGE = {"image": {"repository": "topostream"}}
# As in the first release, so that applying the file again moves nobody off Kafka.
_WITH_KAFKA = {
    "replicas": 2,
    "kafka": {"brokers": ["kafka:9092"]},
    "envFrom": [{"secretRef": {"name": "topostream-kafka", "optional": True}}],
}


class PolicySchema(GenerateJsonSchema):
    """The keys, types and ranges of the policy. Rules that are written in code are left to the worker."""

    def timedelta_schema(self, schema: Any) -> dict[str, Any]:
        return {"anyOf": [{"type": "string", "pattern": r"^(0|([0-9.]+ ?([nuµμm]?s|[mhd]) ?)+)$"}, {"enum": [0]}]}

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def values_schema() -> str:
    policy = Policy.model_json_schema(ref_template="#/definitions/{model}", schema_generator=PolicySchema)
    policy["minProperties"] = 1  # A running worker refuses a file that sets nothing.
    schema = yaml.safe_load((CONFIG / "values-schema.yaml").read_text())
    schema["definitions"] |= policy.pop("$defs") | {"Policy": policy}
    schema["properties"]["policy"] = {"$ref": "#/definitions/Policy"}
    about = {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": "`make manifests` writes this file."}
    return json.dumps(about | _closed(schema), indent=2, sort_keys=True) + "\n"


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    if "properties" not in schema:
        return schema
    optional = schema.pop("optional", ())
    return schema | {
        "type": "object",
        "properties": {key: _closed(each) for key, each in schema["properties"].items()},
        "required": [key for key in schema["properties"] if key not in optional],
        "additionalProperties": False,
    }


def manifests(helm: str | Path) -> dict[Path, str]:
    embedded, with_kafka = _render(helm, _IMAGE), _render(helm, _IMAGE | _WITH_KAFKA)

    def workload(rendered: list[tuple[str, str]]) -> list[str]:
        return [text for source, text in rendered if source != RBAC]

    first = "# Apply rbac.yaml first. Set the image to one that you built and pushed"
    files = {
        "rbac.yaml": ("", [_NAMESPACE, *(text for source, text in embedded if source == RBAC)]),
        "deployment.yaml": (f"{first}, and the address of your Kafka.\n", workload(with_kafka)),
        "embedded/deployment.yaml": (f"{first}. It needs no broker.\n", workload(embedded)),
    }
    return {
        CONFIG / "manifests" / name: _GENERATED + note + "---\n".join(texts) for name, (note, texts) in files.items()
    }


def _render(helm: str | Path, values: dict[str, Any]) -> list[tuple[str, str]]:
    """Each object's template and text. They are sorted, since Helm's order differs between its versions."""
    command = [helm, "template", "topostream", CONFIG / "chart", "--namespace=topostream", "--values=-"]
    output = subprocess.run(command, input=json.dumps(values), stdout=subprocess.PIPE, text=True, check=True).stdout
    found = re.findall(r"^# Source: (\S+)\n(.*?)(?=^---$|\Z)", output, re.MULTILINE | re.DOTALL)
    return sorted(((source, text.strip() + "\n") for source, text in found), key=lambda each: each[0])


if __name__ == "__main__":
    SCHEMA.write_text(values_schema())  # Helm checks the manifests' values against it.
    for path, text in manifests(sys.argv[1]).items():
        path.write_text(text)
