"""Which of the kinds that a cluster may lack it has."""

from collections.abc import Iterator

from connectors.kubernetes.kinds import DRA_GROUP, KIND_NAMED, WATCHED
from streams.model.ecosystem.membership import GROUP_READERS
from topostream.doctor.checks import NOTE, OK, WARNING, Check, Unread, about
from topostream.doctor.facts import OLD_DRA, ClusterFacts

# Any one of an entry's kinds will do. Then come what is missing, what follows, and our file for it.
_FEATURES = (
    (["Device"], "Device", "only a DRA driver can tell us where a GPU or NIC is", "device"),
    (list(GROUP_READERS), "PodGroup", "gangs can be declared only on pods and Jobs", "pod-group"),
    (
        [kind.name for kind in WATCHED if kind.is_quota],
        "ElasticQuota or Queue",
        "quotas come only from the policy",
        "elastic-quota",
    ),
    (
        ["ClusterNetworkTopology"],
        "ClusterNetworkTopology",
        KIND_NAMED["ClusterNetworkTopology"].without,
        "network-topology",
    ),
)


def check_kinds(facts: ClusterFacts) -> Iterator[Check]:
    if unread := next((each for each in facts.served.values() if isinstance(each, Unread)), None):
        yield unread.leaves("crds/unread", "which kinds the cluster has")
    if served := [kind for kind in WATCHED if facts.served.get(kind.name) is True]:
        message = f"the cluster has {', '.join(sorted({kind.bare_name for kind in served}))}"
        yield about((kind.resource for kind in served), OK, "crds/served", message)
    for kinds, name, effect, file in _FEATURES:
        if not any(map(facts.may_serve, kinds)):
            remedy = f"if you want it: kubectl create -f config/crds/{file}.yaml"
            yield about([name], NOTE, "crds/missing", f"there is no {name}, so {effect}", remedy)
    if not facts.may_serve("ResourceSlice"):
        is_old = facts.served[OLD_DRA] is True
        fact = f"{DRA_GROUP} is served only in a beta version" if is_old else f"{DRA_GROUP}/v1 is not served"
        message = f"{fact}, so {KIND_NAMED['ResourceSlice'].without}"
        remedy = f"for DRA, use Kubernetes 1.34 or later, with {DRA_GROUP}/v1 on"
        yield Check(WARNING if is_old else NOTE, "crds/no-dra", message, remedy)
