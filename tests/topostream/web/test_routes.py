"""The page's JSON, from a real `topostream serve`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

import topostream
from tests.support import morning
from tests.support.browser import ask, fetch, served
from tests.support.command import EXAMPLES
from tests.support.logs import at, json_lines, stamp
from tests.support.objects import GPU, pod, server
from topostream.web.server import ROUTES


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    (path := tmp_path_factory.mktemp("routes") / "morning.jsonl").write_text(morning.LOG)
    return path


@pytest.fixture(scope="module")
def url(log):
    with served(log.parent, log, TOPOSTREAM_PAGE_HOSTS="gpus.example") as address:
        yield address


def test_it_listens_on_loopback(url):
    assert urlsplit(url).hostname == "127.0.0.1"


def test_the_summary_counts_every_pod_that_the_list_has(write, tmp_path):
    log = write(json_lines(*server("a"), pod("huge", {GPU: 64}), pod("gated", schedulingGates=[{"name": "later"}])))
    with served(tmp_path, log) as url:
        summary, listed = ask(url, "summary"), ask(url, "waiting")

    assert (summary["waiting"], summary["not_queued"], listed["pods_in_all"]) == (1, 1, 2)


def test_the_summary_at_any_time(url):
    times = [stamp(150), stamp(0), "2026-01-01T01:04:10+01:00", "2020-01-01T00:00:00Z", "2030-01-01T00:00:00Z"]
    answers = [ask(url, "summary", at=time) for time in times]

    assert [(each["time"], each["gpus_allocated"], each["waiting"], each["nodes_in_trouble"]) for each in answers] == [
        (stamp(150), 1, 1, 0),
        (stamp(0), 1, 0, 0),
        (stamp(250), 4, 0, 0),
        (stamp(0), 1, 0, 0),
        (stamp(1000), 4, 1, 1),
    ]


def test_a_node_has_its_devices_and_their_holders(url):
    (node,) = ask(url, "nodes", at=stamp(0), q="shop/web")["nodes"]
    group = node["numa"][0]["groups"][0]

    assert ([each["id"] for each in node["numa"]], group["id"]) == ([0, 1], "pci-0-0")
    assert [(each["type"], each["minor"], len(each["holders"])) for each in group["devices"]] == [
        ("gpu", 0, 1),
        ("gpu", 1, 0),
        ("rdma", 0, 0),
        ("rdma", 1, 0),
    ]
    assert node["pods"][group["devices"][0]["holders"][0]["pod"]]["pod"] == "shop/web"


@pytest.mark.parametrize(
    ("parameters", "names"),
    [
        ({}, ["a", "b"]),
        ({"q": "RACK=r7"}, ["b"]),
        ({"q": "big"}, ["a"]),
        ({"q": "big r7"}, []),
        ({"q": ".*"}, []),
        ({"show": "trouble"}, ["b"]),
        ({"show": "idle"}, ["b"]),
        ({"offset": 1, "limit": 1}, ["b"]),
        ({"offset": 7}, []),
    ],
)
def test_which_nodes(url, parameters, names):
    assert [each["name"] for each in ask(url, "nodes", **parameters)["nodes"]] == names


def test_decisions_are_those_of_a_replay_and_the_latest_come_first(url, log):
    decisions = []
    topostream.replay(log, on_decision=lambda each: decisions.append(json.loads(each.to_json())))

    assert ask(url, "decisions")["decisions"] == decisions[::-1]
    assert ask(url, "decisions", at=stamp(100))["decisions"] == decisions[:1]
    assert [each["pod"] for each in ask(url, "decisions", q="reserve")["decisions"]] == ["ml/big"]


@pytest.mark.parametrize("second", [150, 250])
def test_an_explanation_is_that_of_the_command(url, log, second):
    expected = topostream.explain("ml/big", log, at=at(second)).to_dict()

    assert ask(url, "explain", pod="big", at=stamp(second)) | {"notes": []} == json.loads(
        json.dumps(expected | {"notes": []})
    )


def test_without_quotas_the_teams_are_the_namespaces(url):
    answer = ask(url, "teams", at=stamp(150))

    assert not answer["active"]
    assert [(each["name"], each["used"], each["first_waiting"]) for each in answer["teams"]] == [
        ("ml", 0, ["ml/big"]),
        ("shop", 1, []),
    ]


def test_the_plan(url):
    (plan,) = ask(url, "plan", at=stamp(199))["plans"]

    assert ([(each["pod"], each["to"]) for each in plan["moves"]], plan["starts"]["pod"]) == (
        [("shop/web", "b")],
        "ml/big",
    )


def test_questions_at_once_about_different_times_do_not_mix(url):
    questions = [(route, stamp(second)) for route in ("waiting", "nodes", "plan") for second in (0, 150, 250, 400)] * 4

    def answer(question):
        return ask(url, question[0], at=question[1])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(answer, questions)) == list(map(answer, questions))


@pytest.mark.parametrize(
    ("route", "parameters", "status", "error"),
    [
        ("nodes", {"limit": 501}, 400, "limit must be a whole number up to 500"),
        ("nodes", {"offset": "-1"}, 400, "offset must be"),
        ("nodes", {"show": "some"}, 400, "show must be"),
        ("summary", {"at": "noon"}, 400, "at "),
        ("explain", {"pod": "ml/bog"}, 404, "did you mean ml/big?"),
        ("explain", {}, 404, "no pod"),
    ],
)
def test_a_bad_question(url, route, parameters, status, error):
    assert error in ask(url, route, status, **parameters)["error"]


def test_it_is_read_only_and_serves_only_its_own_files(url):
    assert [fetch(f"{url}api/nodes", method)[0] for method in ("POST", "PUT", "DELETE")] == [405] * 3
    assert [fetch(url + path)[0] for path in ("page.js", "report.html", "%2e%2e/server.py")] == [200, 404, 404]


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8464", 200),
        ("[::1]:8464", 200),
        ("GPUs.example", 200),
        ("other.example", 403),
        ("127.0.0.1.example", 403),
    ],
)
def test_a_name_must_be_listed(url, host, status):
    assert fetch(f"{url}api/summary", Host=host)[0] == status


def test_each_route_and_each_of_its_keys_is_documented(url):
    manual = (EXAMPLES.parent / "docs/json.md").read_text()
    for route in (*ROUTES, "status"):
        (row,) = re.findall(rf"^\| `/api/{route}`.*", manual, re.MULTILINE)
        keys = [] if route in ("explain", "plan") else ask(url, route)

        assert [key for key in keys if f"`{key}`" not in row] == []


def test_recorded_decides_nothing(log, tmp_path):
    with served(tmp_path, log, "--recorded") as url:
        assert [(each["pod"], each["status"]) for each in ask(url, "waiting")["pods"]] == [
            ("ml/big", "fits"),
            ("ml/huge", "waiting"),
        ]
        assert ask(url, "decisions") == {"decisions": []}
