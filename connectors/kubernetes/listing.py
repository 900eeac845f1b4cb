"""Reads the objects of a kind once."""

from collections.abc import Callable

from connectors.kubernetes.api import Api, ApiError
from connectors.kubernetes.kinds import Kind, trimmed
from connectors.kubernetes.trimming import Json

PAGE_SIZE = 500
_PAGE_SECONDS = 60

Trimmer = Callable[[Json], Json | None]


async def list_all(api: Api, kind: Kind, trim: Trimmer = trimmed, field_selector: str = "") -> tuple[list[Json], str]:
    """The objects, and the resourceVersion from which a watch can follow them."""
    items, query = [], {"limit": str(PAGE_SIZE)} | ({"fieldSelector": field_selector} if field_selector else {})
    while True:
        page = await api.call("GET", kind.path, query=query, read_timeout=_PAGE_SECONDS)
        items += [kept(item, kind, trim) for item in page.get("items") or ()]
        if not (rest := page["metadata"].get("continue")):
            return items, page["metadata"]["resourceVersion"]
        query["continue"] = rest


def kept(item: Json, kind: Kind, trim: Trimmer) -> Json:
    """The items of a list do not say their kind, so it is added."""
    result = trim({"apiVersion": kind.api_version, "kind": kind.bare_name} | item)
    assert result, "each watched kind has its fields listed"
    return result


async def is_served(api: Api, kind: Kind) -> bool:
    """Whether the server has the kind. A list cannot tell us, since rights are checked first; discovery needs none."""
    for each in kind.in_each_version():
        try:
            resources = (await api.call("GET", each.discovery_path)).get("resources") or ()
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            if any(resource.get("name") == kind.plural for resource in resources):
                return True
    return False
