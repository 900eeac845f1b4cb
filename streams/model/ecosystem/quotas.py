"""Reads a quota, and the quota that a pod names, in whichever project's form they come."""

from collections.abc import Callable, Mapping
from functools import partial

from streams.model.ecosystem import kai, scheduler_plugins, volcano
from streams.model.fields import Invalid, Json, dig, mapping, text, texts
from streams.model.koordinator import names
from streams.model.koordinator.elastic_quota import ELASTIC_QUOTA, elastic_quota_fields


def quota_named_by(labels: Mapping[str, str], annotations: Mapping[str, str]) -> str:
    return labels.get(names.QUOTA_NAME) or labels.get(kai.QUEUE_LABEL) or annotations.get(volcano.QUEUE_ANNOTATION, "")


def is_of_the_system(quota_name: str) -> bool:
    return quota_name == names.SYSTEM_QUOTA


def _quota_fields(read: Callable[[Json], Json], item: Json, parent_key: str = "") -> Json:
    """An unreadable Queue keeps its parent, so that its running pods still count against that one's limit."""
    metadata = mapping(item.get("metadata"), "metadata")
    labels = tuple(sorted(texts(metadata.get("labels"), "metadata.labels").items()))
    common = {"labels": labels, "created": text(metadata.get("creationTimestamp"), "metadata.creationTimestamp")}
    try:
        return common | read(item)
    except Invalid as error:
        parent = dig(item, "spec", parent_key)
        return common | {"error": str(error), "parent": parent if isinstance(parent, str) else ""}


# By kind: gives the fields of our `Quota`.
QUOTA_READERS: dict[str, Callable[[Json], Json]] = {
    ELASTIC_QUOTA: partial(_quota_fields, elastic_quota_fields),
    scheduler_plugins.ELASTIC_QUOTA: partial(_quota_fields, partial(elastic_quota_fields, is_per_namespace=True)),
    volcano.QUEUE: partial(_quota_fields, volcano.queue_fields, parent_key="parent"),
    kai.QUEUE: partial(_quota_fields, kai.queue_fields, parent_key="parentQueue"),
}
