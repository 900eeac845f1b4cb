"""What all controllers do alike: names, owner references, and pods from a template."""

from collections.abc import Collection
from difflib import get_close_matches
from hashlib import sha256
from typing import NamedTuple

from connectors.kubernetes.kinds import KIND_NAMED, trimmed
from connectors.kubernetes.misspellings import misspelling_in
from streams.model import Invalid, Json
from streams.model.fields import frozen, integer, mapping, mappings, shown, texts
from streams.model.pod import read_pod
from streams.model.volumes import CLAIM_KIND
from streams.replay.api_server import stable_uid

MOST_PODS = 10_000
MOST_OTHER_OBJECTS = 50_000
MOST_BYTES = 128 * 2**20
LONGEST_PREFIX = 58  # of a generated name

_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # those of the API server's generated names
_SUFFIX = 5
_OF_A_POD = (
    *("affinity", "containers", "nodeSelector", "priorityClassName", "resourceClaims", "resources", "restartPolicy"),
    *("schedulerName", "tolerations", "topologySpreadConstraints", "volumes"),
)


class Creation(NamedTuple):
    """What a controller creates at one time."""

    objects: tuple[Json, ...] = ()
    pods: tuple[Json, ...] = ()
    after: tuple[str, ...] = ()  # the names of the pods that must be placed first
    condition: str = ""  # the same for people, such as "once web-0 is ready"
    awaits_an_end: bool = False  # some pods must complete first, which no what-if sees


class Expansion(NamedTuple):
    """What becomes of one workload."""

    creations: tuple[Creation, ...] = ()
    why_no_pods: str = "It asks for no pods."
    later_pods: int = 0  # a Job's further completions, which follow as its pods end


class Factory:
    """Makes the objects of one submission, and refuses as soon as they are too many."""

    def __init__(self) -> None:
        self.notes: list[str] = []  # about the workload at hand, as clauses
        self._pods = self._others = self._bytes = 0
        self._generated: set[str] = set()

    def spec_of(self, item: Json, place: str, fields: Collection[str]) -> Json:
        """A misspelt field is refused, since its default would give a wrong answer. A newer release may have others."""
        spec = mapping(item.get("spec"), place)
        self.check_keys(spec, place, fields)
        return spec

    def check_keys(self, given: Json, place: str, fields: Collection[str]) -> None:
        for key in (key for key in given if key not in fields):
            if key in (*_OF_A_POD, "labels", "annotations", "metadata", "spec"):
                raise Invalid(f"{key} does not belong directly under {place}; check its indentation")
            if close := get_close_matches(key[:80], fields, n=1, cutoff=0.75):
                raise Invalid(f"{place} has no field {shown(key)}; did you mean {close[0]}?")
            self.notes.append(f"{place} has the unknown field {shown(key)}, which is ignored")

    def template(self, spec: Json, place: str) -> Json:
        """The pod template under a workload's spec, as a pod with no name."""
        if spec.get("template") is None:
            raise Invalid(f"{place}.template is missing")
        given = mapping(spec["template"], place := f"{place}.template")
        self.check_keys(given, place, ("metadata", "spec"))
        metadata = mapping(given.get("metadata"), f"{place}.metadata")
        marks = {key: texts(metadata.get(key), f"{place}.metadata.{key}") for key in ("labels", "annotations")}
        try:
            return checked_pod(given | {"metadata": metadata | marks})
        except Invalid as error:
            raise Invalid(f"in {place}, {error}") from None

    def expect(self, pods: int, place: str) -> None:
        if self._pods + pods > MOST_PODS:
            with_others = f", beside {self._pods:,} others" if self._pods else ""
            asked = f"{pods:,} pod{'s' * (pods != 1)}{with_others}"
            raise Invalid(f"{place} asks for {asked}; the limit for a what-if is {MOST_PODS:,}")

    def pod(self, template: Json, name: str, owner: Json, labels: Json | None = None) -> Json:
        metadata = {"name": name, "namespace": owner["metadata"]["namespace"], "ownerReferences": owned_by(owner)}
        return self.made(with_metadata(with_labels(template, labels or {}), metadata))

    def claim(self, template: Json, name: str, namespace: str, labels: Json) -> Json:
        metadata = mapping(template.get("metadata"), "a claim template's metadata")
        item: Json = {"apiVersion": "v1", "kind": CLAIM_KIND, "spec": template.get("spec")}
        item["metadata"] = {"name": name, "namespace": namespace, "annotations": metadata.get("annotations")}
        item["metadata"]["labels"] = texts(metadata.get("labels"), "a claim template's labels") | labels
        if misspelling := misspelling_in(item):
            raise Invalid(f"in the template of the claim {name}, {misspelling}")
        return self.made(item)

    def made(self, item: Json) -> Json:
        """Counts an object, and gives the part of it that a connector would pass on."""
        if item["kind"] == "Pod":
            self.expect(1, "it")
            self._pods += 1
        else:
            item, self._others = trimmed(item) or item, self._others + 1
        self._bytes += len(frozen(item))
        if self._others > MOST_OTHER_OBJECTS:
            raise Invalid(f"it makes more objects than the limit for a what-if, {MOST_OTHER_OBJECTS:,} beside the pods")
        if self._bytes > MOST_BYTES:
            raise Invalid(f"its pods are larger in all than the limit for a what-if, {MOST_BYTES >> 20} MiB")
        return item

    def generated_name(self, prefix: str, number: int = 0) -> str:
        """As from `generateName`, but the same in every run."""
        while (name := prefix[:LONGEST_PREFIX] + digest(f"{prefix}{number}".encode(), _SUFFIX)) in self._generated:
            number += MOST_PODS
        self._generated.add(name)
        return name


def checked_pod(given: Json) -> Json:
    """The fields of a pod or template that bear on scheduling. Raises Invalid if no scheduler could place it."""
    item: Json = given | {"apiVersion": "v1", "kind": "Pod", "status": {}}
    if misspelling := misspelling_in(item):
        raise Invalid(misspelling)
    if not mappings(mapping(item.get("spec"), "spec").get("containers"), "spec.containers"):
        raise Invalid("spec.containers is missing")
    if item["spec"].get("nodeName"):
        raise Invalid("spec.nodeName bypasses the scheduler; remove it, or select the node by kubernetes.io/hostname")
    kept: Json = KIND_NAMED["Pod"].trim(item)
    marks = {key: kept["metadata"].get(key) or {} for key in ("labels", "annotations")}
    pod = read_pod(kept | {"metadata": marks | {"name": "template"}})
    if error := pod.error or pod.lifecycle.error:
        raise Invalid(error)
    return kept | {"metadata": marks}


def count_in(section: Json, key: str, place: str, default: int) -> int:
    number = default if section.get(key) is None else integer(section[key], f"{place}.{key}")
    if number < 0:
        raise Invalid(f"{place}.{key} must not be negative")
    return number


def with_metadata(item: Json, fields: Json) -> Json:
    return item | {"metadata": item["metadata"] | fields}


def with_labels(item: Json, labels: Json, key: str = "labels") -> Json:
    return with_metadata(item, {key: texts(item["metadata"].get(key), f"metadata.{key}") | labels})


def with_annotations(item: Json, annotations: Json) -> Json:
    return with_labels(item, annotations, "annotations")


def with_spec(item: Json, fields: Json) -> Json:
    return item | {"spec": item["spec"] | fields}


def with_uid(item: Json) -> Json:
    metadata = item["metadata"]
    return with_metadata(item, {"uid": stable_uid(metadata["namespace"], f"{item['kind']} {metadata['name']}")})


def with_claims(template: Json, claims: dict[str, str]) -> Json:
    """Mounts the claims, by the names of their volumes. They replace any volumes that have those names."""
    volumes = mappings(template["spec"].get("volumes"), "volumes")
    others = [each for each in volumes if str(each.get("name")) not in claims]
    mounted = [{"name": name, "persistentVolumeClaim": {"claimName": claim}} for name, claim in claims.items()]
    return with_spec(template, {"volumes": mounted + others}) if claims else template


def owned_by(owner: Json) -> list[Json]:
    name, uid = owner["metadata"]["name"], owner["metadata"]["uid"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}
    return [reference | {"controller": True, "blockOwnerDeletion": True}]


def names_of(pods: Collection[Json]) -> tuple[str, ...]:
    return tuple(pod["metadata"]["name"] for pod in pods)


def digest(source: bytes, length: int) -> str:
    return "".join(_LETTERS[byte % len(_LETTERS)] for byte in sha256(source).digest()[:length])
