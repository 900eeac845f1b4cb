"""The real Helm, and what a kubelet would make of the chart's pod."""

import json
import os
import subprocess
from base64 import b64decode

import yaml

from tests.support.servers.processes import LOOPBACK, ROOT, program
from tests.support.stack import environment

CHART = ROOT / "config/chart"
IMAGE = {"image": {"repository": "registry.example/topostream"}}


class HelmFailed(Exception):
    pass


def helm(*arguments, values=None, kube=None):
    """Without `kube` it reaches no cluster. TOPOSTREAM_HELM may name another Helm, such as version 3."""
    settings = {"KUBECONFIG": kube.admin_kubeconfig, "KUBECACHEDIR": kube.folder / "cache"} if kube else {}
    variables = {name: value for name, value in environment(**settings).items() if not name.startswith("HELM_")}
    command = [os.environ.get("TOPOSTREAM_HELM") or program("helm"), *arguments, *["--values=-"] * (values is not None)]
    result = subprocess.run(command, input=json.dumps(values), env=variables, capture_output=True, text=True)
    if result.returncode:
        raise HelmFailed(result.stderr)
    return result.stdout


def rendered(*flags, release="topostream", **values):
    """The chart's objects, by `Kind/name`."""
    output = helm("template", release, CHART, "--namespace=gpu", *flags, values=IMAGE | values)
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in yaml.safe_load_all(output) if each}


def container_of(workload, folder, find):
    """Its arguments and variables, with its volumes under `folder` and its ports free ones on loopback.

    `find(kind, name)` gives a ConfigMap or a Secret.
    """
    spec = workload["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    volumes = {each["name"]: each for each in spec["volumes"]}
    volumes |= {each["metadata"]["name"]: {} for each in workload["spec"].get("volumeClaimTemplates", ())}
    mounts = {each["mountPath"]: folder / each["name"] for each in container["volumeMounts"]}

    def secret(name, key):
        return b64decode(find("Secret", name)["data"][key]).decode()

    def files(volume):
        if source := volume.get("secret"):
            return {each["path"]: secret(source["secretName"], each["key"]) for each in source["items"]}
        return find("ConfigMap", volume["configMap"]["name"])["data"] if "configMap" in volume else {}

    def local(text):
        flag, equals, value = text.partition("=") if text.startswith("--") else ("", "", text)
        if value.startswith("/"):
            (mount,) = (each for each in mounts if f"{value}/".startswith(f"{each}/"))  # The rest is read-only.
            value = value.replace(mount, str(mounts[mount]), 1)
        return flag + equals + (f"{LOOPBACK}:0" if value.startswith("0.0.0.0:") else value)

    def value(variable):
        if "valueFrom" in variable:
            return secret(**variable["valueFrom"]["secretKeyRef"])
        return local(variable["value"].replace("$$", "$"))

    for path in mounts.values():
        path.mkdir(parents=True, exist_ok=True)
        for name, text in files(volumes[path.name]).items():
            (path / "next").write_text(text)
            (path / "next").replace(path / name)
    return list(map(local, container["args"])), {each["name"]: value(each) for each in container["env"]}
