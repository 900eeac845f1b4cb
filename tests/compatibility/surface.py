"""Lists what programs may rely on, one fact to a line, by asking the product."""

import asyncio
import dataclasses
import inspect
import json

import typer.main
from pydantic import BaseModel

import topostream
from connectors.topics.messages import TOPICS
from streams.agents.metrics import Metrics
from streams.agents.probes import serve_probes
from tests.support import morning
from tests.support.browser import ask, fetch, served
from tests.support.command import EXAMPLES, HELLO
from tests.support.command import topostream as command
from tests.support.logs import stamp
from tests.support.metrics import every_metric
from tests.support.servers.processes import LOOPBACK, free_ports
from topostream.cli import application

# The keys of these objects are data, such as causes and device types, and not part of a format.
_KEYED_BY_DATA = {"rejections", "not_matched", "change", "skipped", "evictions", "dry_run_evictions"}
_TROUBLED = EXAMPLES / "node.yaml", EXAMPLES / "troubled.yaml"
_FRAGMENTED, _DAY = EXAMPLES / "fragmented.yaml", EXAMPLES / "day.jsonl"
_COMMANDS = {
    "replay": ("replay", _FRAGMENTED),
    "replay of a missing file": ("replay", EXAMPLES / "missing"),
    "explain of a placed pod": ("explain", "default/hello-gpu", *HELLO),
    "explain of a waiting pod": ("explain", "ml/train-131", _DAY, "--at", "2026-01-01T21:30:00Z"),
    "explain of an unknown pod": ("explain", "default/nobody", *HELLO),
    "audit without faults": ("audit", *HELLO),
    "audit with faults": ("audit", *_TROUBLED),
    "compare": ("compare", _DAY, "--policy", "default"),
    "deschedule": ("deschedule", _FRAGMENTED),
}
_ROUTES = {
    "summary": {},
    "nodes": {},
    "waiting": {},
    "decisions": {},
    "plan": {},
    "explain": {"pod": "ml/big"},
    "timeline": {},
}


def flags(_folder):
    for name, each in typer.main.get_command(application()).commands.items():
        arguments = [parameter for parameter in each.params if parameter.param_type_name == "argument"]
        yield from (f"{name} argument {place} takes {one.nargs} values" for place, one in enumerate(arguments))
        for option in (parameter for parameter in each.params if parameter not in arguments):
            form = "is a switch" if option.is_flag else "takes a value"
            yield from (f"{name} {flag} {form}" for flag in (*option.opts, *option.secondary_opts))
            yield from [f"{name} {option.opts[0]} may be left out"] * (not option.required)
            yield from [f"{name} {option.opts[0]} reads {option.envvar}"] * bool(option.envvar)


def python_api(_folder):
    for name in topostream.__all__:
        yield name
        value = getattr(topostream, name)
        if inspect.isfunction(value):
            for place, parameter in enumerate(inspect.signature(value).parameters.values()):
                position = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
                default = "" if parameter.default is parameter.empty else f"={parameter.default}"
                yield f"{name}({parameter.name}{default}){position}"
        elif issubclass(value, BaseModel):
            yield from (f"{name}.{path}" for path in _key_paths(value().model_dump()))
        else:
            fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
            yield from (f"{name}.{member}" for member in {*fields, *vars(value)} if not member.startswith("_"))


def policy_keys(_folder):
    return _key_paths(topostream.Policy().model_dump(by_alias=True))


def command_output(_folder):
    for case, arguments in _COMMANDS.items():
        result = command(*arguments, "--json")
        yield f"{case} exits {result.returncode}"
        yield from (f"{case}: {path}" for path in _key_paths(json.loads(result.stdout or "{}")))


def routes(folder):
    (log := folder / "morning.jsonl").write_text(morning.LOG)
    with served(folder, log) as url:
        yield f"/ gives {fetch(url)[0]}"
        for route, query in _ROUTES.items():
            for second in 150, 250:
                answer = ask(url, route, at=stamp(second), **query)
                yield from (f"/api/{route}: {path}" for path in _key_paths(answer))


def probes(_folder):
    async def statuses(found):
        async with serve_probes(str(port := free_ports(1)[0]), Metrics(), list):
            for path in "/healthz", "/readyz", "/metrics":
                status, _ = await asyncio.to_thread(fetch, f"http://{LOOPBACK}:{port}{path}")
                found.append(f"{path} gives {status}")

    asyncio.run(statuses(found := []))
    return found


def metrics(_folder):
    for metric in every_metric():
        for sample in metric.samples if metric.name.startswith("topostream_") else ():
            labels = ",".join(f"{key}={value}" for key, value in sample.labels.items() if key != "le")
            yield f"{metric.type} {sample.name}{{{labels}}}"


def topics(_folder):
    return TOPICS


PARTS = {
    part.__name__: part for part in (flags, python_api, policy_keys, command_output, routes, probes, metrics, topics)
}


def _key_paths(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from _key_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield prefix + key
            yield from () if key in _KEYED_BY_DATA else _key_paths(item, f"{prefix}{key}.")
