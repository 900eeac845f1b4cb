"""What must be kept in step with the table of kinds, because it cannot be derived from it."""

from itertools import product

import yaml

from connectors.kafka.requirements import SETTINGS
from connectors.kubernetes.kinds import WATCHED
from connectors.kubernetes.rights import Right, to_watch
from connectors.topics.messages import CLUSTER, TOPIC_OF_KIND
from streams.model.objects import PARSED_KINDS
from tests.support.servers.processes import ROOT


def test_the_shipped_role_may_watch_exactly_the_watched_kinds():
    manifests = yaml.safe_load_all((ROOT / "config/manifests/rbac.yaml").read_text())
    role = next(
        each for each in manifests if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", "topostream-reader")
    )
    granted = {
        Right(verb, resource, group)
        for rule in role["rules"]
        for verb, resource, group in product(rule["verbs"], rule["resources"], rule["apiGroups"])
    }

    assert granted == set(to_watch(WATCHED))


def test_each_kind_of_the_cluster_topic_has_a_parser_in_the_model():
    assert {name for name, topic in TOPIC_OF_KIND.items() if topic == CLUSTER} == set(PARSED_KINDS)


def test_each_kind_has_a_topic_that_is_created():
    assert set(TOPIC_OF_KIND.values()) <= SETTINGS.keys()
