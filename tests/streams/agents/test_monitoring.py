"""The shipped dashboard and alert rules, against the metrics that a worker has, and in Prometheus' own tool."""

import json
import re
import subprocess

import pytest
import yaml

from tests.support.metrics import every_metric
from tests.support.servers.processes import ROOT, program

ALERTS = ROOT / "config/alerts.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
DASHBOARD = json.loads((ROOT / "config/dashboard.json").read_text())
VARIABLES = [each["query"] for each in DASHBOARD["templating"]["list"] if each["type"] == "query"]
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]

# By alert: series that must raise it and series that must not, with a sample each minute for an hour.
CASES = {
    "Down": ({}, {'role_active{role="binder"}': "1x60"}),
    "RoleVacant": (
        {'role_active{role="binder"}': "0x60"},
        {
            'role_active{role="binder",instance="a"}': "0x60",
            'role_active{role="binder",instance="b"}': "1x60",
            'role_active{role="descheduler"}': "0x60",
        },
    ),
    "Lagging": ({'lag_records{topic="pods"}': "0+100x60"}, {'lag_records{topic="pods"}': "0x57 9000x2"}),
    "BindsSlow": tuple(
        {f'bind_latency_seconds_bucket{{le="{bound}"}}': f"0+{count}x60" for bound, count in buckets.items()}
        for buckets in ({"10": 5, "30": 9, "+Inf": 9}, {"10": 9, "30": 9, "+Inf": 9})
    ),
    "BindsFailing": ({'bind_failures_total{cause="api"}': "0+1x60"}, {'bind_failures_total{cause="api"}': "0x55 1x4"}),
    "DevicesContested": (
        {'bind_failures_total{cause="fence"}': "0+1x60"},
        {'bind_failures_total{cause="fence"}': "0x55 1x4"},
    ),
    "GpusIdleWhilePodsWait": tuple(
        {"gpus": "100x60", "gpus_allocated": f"{used}x60", "pending_pods": "3x60"} for used in (70, 95)
    ),
    "PolicyInvalid": ({"policy_invalid": "1x60"}, {"policy_invalid": "0x60"}),
    "GangOverdue": ({"overdue_gangs": "1x60"}, {"overdue_gangs": "0x60"}),
    "FailedGpus": ({'failed_gpus{node="a"}': "1x60"}, {'failed_gpus{node="a"}': "_x57 8x2"}),
    "WellPlannedLabelFalse": ({"well_planned_broken_total": "0x30 1x29"}, {"well_planned_broken_total": "1x60"}),
    "EvictionsRefused": (
        {'evictions_total{result="failed"}': "0+1x60"},
        {'evictions_total{result="evicted"}': "0+1x60"},
    ),
    "DeadLetters": ({'dead_letters_total{topic="pods"}': "_x55 1x5"}, {'dead_letters_total{topic="pods"}': "1x60"}),
    "WrongQuota": ({"wrong_quotas": "1x60"}, {"wrong_quotas": "0x56 1x3"}),
    "TeamWaitsWithinGuarantee": tuple(
        {'team_used{team="a"}': "4x60", 'team_pending{team="a"}': f"{asked}x60", 'team_guarantee{team="a"}': "8x60"}
        for asked in (4, 5)
    ),
}


@pytest.fixture(scope="module")
def exported():
    """The labels of each sample, by its name."""
    found = {}
    for sample in (sample for metric in every_metric() for sample in metric.samples):
        found.setdefault(sample.name, []).append(sample.labels | {"job": ""})
    return found


@pytest.mark.parametrize("query", [*QUERIES, *VARIABLES, *(rule["expr"] for rule in RULES.values())])
def test_each_metric_and_label_exists(exported, query):
    selectors = re.findall(r"(topostream_\w+)(?:\{(.*?)\})?", query)
    grouped = {label for labels in re.findall(r"by \((.*?)\)", query) for label in labels.split(", ")}

    assert selectors
    for name, matchers in selectors:
        assert name in exported
        assert grouped | set(re.findall(r"(\w+)[!=]", matchers)) <= exported[name][0].keys()
        for label, value in re.findall(r'(\w+)="(.*?)"', matchers):
            assert value in [labels[label] for labels in exported[name]]


def test_each_metric_is_in_the_manual(exported):
    listed = set(re.findall(r"^\| `(topostream_\w+)", (ROOT / "docs/running.md").read_text(), re.MULTILINE))
    names = {re.sub("_(bucket|count|sum)$", "", name) for name in exported if not name.endswith("_created")}

    assert listed == {name for name in names if name.startswith("topostream_")}


def promtool(*arguments):
    result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_prometheus_reads_the_dashboards_queries(write):
    rules = [{"record": f"q{n}", "expr": query.replace("$__rate_interval", "1m")} for n, query in enumerate(QUERIES)]

    promtool("check", "rules", write(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]})))


@pytest.mark.parametrize("alert", RULES)
def test_each_alert_fires_when_it_should(write, alert):
    def case(series, fires):
        query = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        return {
            "interval": "1m",
            "input_series": [{"series": f"topostream_{name}", "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {"expr": query, "eval_time": "1h", "exp_samples": [{"labels": "{}", "value": 1}] * fires}
            ],
        }

    bad, good = CASES[alert.removeprefix("Topostream")]
    promtool(
        "test", "rules", write(json.dumps({"rule_files": [str(ALERTS)], "tests": [case(bad, True), case(good, False)]}))
    )
