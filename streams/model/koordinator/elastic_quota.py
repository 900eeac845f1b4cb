"""Koordinator's ElasticQuota. That of scheduler-plugins has the same fields, and may have the same labels."""

from contextlib import suppress

import orjson

from streams.model.fields import Invalid, Json, embedded, flag, mapping, shown, text, text_list, texts
from streams.model.koordinator import names
from streams.model.quota import Quantities, read_quantities

ELASTIC_QUOTA = "ElasticQuota"

_ROOT = "koordinator-root-quota"
_BUILT_IN = _ROOT, "koordinator-default-quota", names.SYSTEM_QUOTA


def elastic_quota_fields(item: Json, is_per_namespace: bool = False) -> Json:
    metadata, ignored = mapping(item.get("metadata"), "metadata"), list[str]()
    labels = texts(metadata.get("labels"), "metadata.labels")
    annotations = texts(metadata.get("annotations"), "metadata.annotations")
    name, namespace = (
        text(metadata.get("name"), "metadata.name"),
        text(metadata.get("namespace"), "namespace") or "default",
    )
    parent = labels.get(names.QUOTA_PARENT, _ROOT)
    found: Json = {
        "parent": "" if parent == _ROOT else parent,
        "home": namespace if is_per_namespace or name == namespace else "",
        "is_per_namespace": is_per_namespace,
        "is_built_in": name in _BUILT_IN,
        "namespaces": _namespaces(annotations.get(names.QUOTA_NAMESPACES) or "[]", ignored),
    }
    try:
        spec = mapping(item.get("spec"), "spec")
        found["limit"] = limit = read_quantities(spec.get("max"), "spec.max")
        guarantee = read_quantities(spec.get("min"), "spec.min")
    except Invalid as error:
        return found | {"error": str(error), "ignored": tuple(ignored)}
    found |= {"guarantee": guarantee, "unlent": () if _lends(labels, ignored) else guarantee}
    weights = _weights(annotations.get(names.QUOTA_WEIGHT) or "{}", ignored)
    return found | {"weights": weights if any(dict(weights).values()) else limit, "ignored": tuple(ignored)}


def _namespaces(annotation: str, ignored: list[str]) -> tuple[str, ...]:
    with suppress(ValueError):
        return text_list(orjson.loads(annotation), names.QUOTA_NAMESPACES)
    why = f'{names.QUOTA_NAMESPACES} must be a JSON list such as ["team-a"], not {shown(annotation)}'
    ignored.append(f"{why}; it lists no namespace")
    return ()


def _lends(labels: dict[str, str], ignored: list[str]) -> bool:
    try:
        return flag(labels.get(names.QUOTA_LENDS) or True, names.QUOTA_LENDS)
    except Invalid as error:
        ignored.append(f"{error}; it lends")
        return True


def _weights(annotation: str, ignored: list[str]) -> Quantities:
    try:
        return read_quantities(embedded(annotation, names.QUOTA_WEIGHT), names.QUOTA_WEIGHT)
    except Invalid as error:
        ignored.append(f"{error}; its max is its weight")
        return ()
