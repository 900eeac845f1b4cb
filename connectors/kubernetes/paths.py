"""Where the API server has a namespaced object of an API group."""

from urllib.parse import quote


def object_path(api_version: str, namespace: str, plural: str, name: str) -> str:
    parts = *api_version.split("/", 1), "namespaces", namespace, plural, name
    return "/apis/" + "/".join(quote(part, safe="") for part in parts)
