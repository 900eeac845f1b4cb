from datetime import timedelta

import pytest

from tests.support.servers.processes import ROOT
from topostream import InputError, Policy, load_policy

POLICIES = ROOT / "config/policies"


def test_the_shipped_policies():
    assert load_policy(POLICIES / "default.yaml") == Policy()
    assert load_policy(POLICIES / "spread.yaml") == Policy(packing="spread")
    assert load_policy(POLICIES / "deschedule.yaml").descheduler.dry_run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Policy()),
        ("# nothing set\n---\n", Policy()),
        ('\ufeff---\r\n{"packing": "spread"}\r\n', Policy(packing="spread")),
        ("holdAfter: 1h30m\npreemption: No", Policy(hold_after=timedelta(minutes=90), preemption=False)),
        ("holdAfter: null", Policy(hold_after=None)),
    ],
)
def test_policies_as_typed(text, expected, write):
    assert load_policy(write(text)) == expected


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("preemption: true\npakcing: spread", 2, "unknown key 'pakcing'; did you mean packing?"),
        ("hold_after: 1m", 1, "did you mean holdAfter?"),
        ("descheduler:\n  namespaces:\n    only: [a]", 3, "'descheduler.namespaces.only'; use include, exclude"),
        ("packing: tight", 1, "'binpack' or 'spread', not 'tight'"),
        ("packing:", 1, "not an empty value"),
        ("packing: spread\npacking: binpack", 2, "appears twice"),
        ("holdAfter: 600", 1, "a duration with a unit"),
        ("schedulerNames: topostream", 1, "must be a list"),
        ("descheduler:\n  strategies:\n  - tidy", 2, "'defragment'"),
        ("descheduler:\n  labelSelector: {app: web}", 2, "matchLabels"),
        ("descheduler:\n  maxEvictionsPerRound: -1", 2, "greater than or equal to 0"),
        ("descheduler:\n  maxMigratingPerWorkload: half", 2, "a percentage such as 10%"),
        ("descheduler:\n  skipEvictionGates: [Bare]", 2, "'BarePods'"),
        ("descheduler:\n  podSelectors:\n    tidy: []", 3, "'defragment'"),
        ("descheduler:\n  moveTimeout: 0", 2, "1 second"),
        ("teams:\n  quotas:\n  - name: a\n    mins: {gpu: 1}", 4, "'teams.quotas.mins'; did you mean min?"),
        ("devicePlugins: [{resource: a/b, tipe: nic}]", 1, "did you mean type?"),
        ("teams:\n  quotas:\n  - min: {gpu: 1}", 2, "teams.quotas.name is missing"),
        ("teams: {quotas: [{name: a, pool: red}]}", 1, "the policy needs a poolLabel"),
        ("packing:spread", 1, "a plain space after the colon"),
        ("packing: spread\n---\npacking: binpack", 3, "second document"),
        ("descheduler:\n\tdryRun: true", 2, "tab"),
    ],
)
def test_a_bad_policy_names_its_line_and_cause(text, line, cause, write):
    with pytest.raises(InputError) as raised:
        load_policy(write(text))

    assert raised.value.problem.line == line
    assert cause in raised.value.problem.cause


def test_a_policy_survives_being_written_out(write):
    policy = Policy(hold_after=timedelta(days=2, seconds=5, milliseconds=250), scheduler_names=("a", "b"))

    assert load_policy(write(policy.model_dump_json(by_alias=True))) == policy
