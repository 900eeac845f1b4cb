"""Replies and settings that a healthy API server cannot show. tests/live has the real one."""

import asyncio
import json
import os
import sys
from base64 import b64encode

import pytest
from aiohttp import web

from connectors.kubernetes import api as api_module
from connectors.kubernetes.api import ApiError, open_api
from connectors.kubernetes.lease import Lease
from connectors.trouble import Misconfigured
from tests.support.servers.processes import LOOPBACK

EXEC_VERSION = "client.authentication.k8s.io/v1"
BUDGET = "Cannot evict pod as it would violate the pod's disruption budget."


def refusal(status=429, seconds=None, message="wait"):
    headers = {} if seconds is None else {"Retry-After": str(seconds)}
    return web.json_response({"message": message}, status=status, headers=headers)


class Server:
    """Answers from a script, and then with what was last written."""

    def __init__(self, folder):
        self.replies, self.requests, self._stored, self._folder = [], [], {}, folder

    async def handle(self, request):
        self.requests.append(request)
        if self.replies:
            return self.replies.pop(0)
        if request.can_read_body:
            self._stored = await request.json()
        return web.json_response(self._stored)

    def kubeconfig(self, user=None, name="config", **cluster):
        content = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {"server": self.url} | cluster}],
            "users": [{"name": name, "user": user or {"token": "secret"}}],
        }
        (path := self._folder / name).write_text(json.dumps(content))
        return str(path)

    def plugin(self, script, **more):
        (path := self._folder / "plugin").write_text(f"#!{sys.executable}\nimport json, os, time\n{script}")
        path.chmod(0o700)
        return self.kubeconfig({"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", **more}})


@pytest.fixture
async def server(tmp_path, monkeypatch):
    for name in [name for name in os.environ if "proxy" in name.lower() or name.startswith("KUBE")]:
        monkeypatch.delenv(name)
    scripted = Server(tmp_path)
    await (runner := web.ServerRunner(web.Server(scripted.handle))).setup()
    await web.TCPSite(runner, LOOPBACK, 0).start()
    scripted.url = f"http://{LOOPBACK}:{runner.addresses[0][1]}"
    yield scripted
    await runner.cleanup()


@pytest.fixture
def waits(monkeypatch):
    """The waits that the client makes, in seconds. They take no time."""
    made = []

    async def wait(_api, seconds, _refusal):
        made.append(seconds)

    monkeypatch.setattr(api_module.Api, "_wait", wait)
    return made


class TestRetryAfter:
    @pytest.mark.parametrize(("method", "path"), [("GET", "/pods"), ("POST", "/namespaces/default/events")])
    async def test_a_harmless_request_is_sent_again_after_each_wait(self, method, path, server, waits):
        server.replies = [refusal(429, 7), refusal(503, 2), refusal(429), refusal(429, 9999), refusal(503, "Friday")]
        async with open_api(server.kubeconfig()) as api:
            assert await api.call(method, path) == {}

        assert waits == [7, 2, 1, 60, 1]

    @pytest.mark.parametrize(("message", "warns"), [("slow down", True), ("storage is (re)initializing", False)])
    async def test_it_warns_of_throttling_but_not_of_a_cache_that_is_filling(self, message, warns, server, caplog):
        server.replies = [refusal(429, 0, message)]
        async with open_api(server.kubeconfig()) as api:
            assert await api.call("GET", "/pods") == {}

        assert ("waiting as long as it asks" in caplog.text) == warns

    async def test_it_gives_up_after_ten_retries(self, server, waits):
        server.replies = [refusal(429, 1) for _ in range(20)]
        async with open_api(server.kubeconfig()) as api:
            with pytest.raises(ApiError):
                await api.call("GET", "/pods")

        assert len(server.requests) == 11

    @pytest.mark.parametrize(
        ("path", "reply", "expected"),
        [
            ("/pods/x/binding", (429, 3), [3]),
            ("/pods/events/binding", (401,), []),
            ("/pods/x/eviction", (429, 3), [3]),
            ("/pods/x/eviction", (429, 10, BUDGET), []),
            ("/events", (403, 3), []),
            ("/events", (500,), []),
        ],
    )
    async def test_any_other_goes_back_to_its_caller(self, path, reply, expected, server, waits):
        server.replies = [refusal(*reply)]
        async with open_api(server.kubeconfig()) as api:
            with pytest.raises(ApiError) as error:
                await api.call("POST", path, {})

        assert (error.value.status, len(server.requests), waits) == (reply[0], 1, expected)

    async def test_a_wait_that_is_longer_than_the_lease_does_not_cost_it(self, server):
        async def job():
            await lease.until_held()
            server.replies, server.requests = [refusal(429, 30)], []
            while "PUT" not in [request.method for request in server.requests]:
                await asyncio.sleep(0.05)
            lease.check()

        async with open_api(server.kubeconfig()) as api:
            lease = Lease(api, "ours", "binder")
            await lease.contend(job)


class TestKubeconfig:
    async def test_netrc_is_not_read(self, server, write, monkeypatch):
        monkeypatch.setenv("NETRC", str(write("default login me password mine\n")))
        async with open_api(server.kubeconfig()) as api:
            await api.call("GET", "/pods")

        assert server.requests[0].headers.getall("Authorization") == ["Bearer secret"]

    async def test_the_first_of_several_files_names_the_context(self, server, monkeypatch):
        files = (server.kubeconfig({"token": name}, name) for name in ("first", "second"))
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
        async with open_api(None) as api:
            await api.call("GET", "/pods")

        assert server.requests[0].headers["Authorization"] == "Bearer first"

    async def test_a_proxy_gets_its_password_and_no_message_does(self, server, monkeypatch):
        monkeypatch.setenv("HTTPS_PROXY", server.url.replace("//", "//me:hunter2@"))
        server.replies = [refusal(407)]
        async with open_api(server.kubeconfig(server="https://cluster.test")) as api:
            with pytest.raises(ApiError, match=r"^the proxy answered with status 407$"):
                await api.call("GET", "/pods")

        (request,) = server.requests
        assert request.method == "CONNECT"
        assert request.headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:hunter2').decode()}"

    @pytest.mark.parametrize(
        ("user", "cluster", "named"),
        [
            ({"as-groups": ["readers"]}, {}, "need `as`"),
            ({"as": "me", "as-groups": "readers"}, {}, "must be a list"),
            ({"as": "me\r\nImpersonate-Group: admins"}, {}, "one line of text"),
            (None, {"proxy-url": "socks5://127.0.0.1:1"}, "must be an http:// or https:// URL"),
        ],
    )
    async def test_what_cannot_be_honoured_is_refused(self, user, cluster, named, server):
        with pytest.raises(Misconfigured, match=named):
            await open_api(server.kubeconfig(user, **cluster)).__aenter__()


class TestExecPlugin:
    async def test_it_is_found_beside_the_kubeconfig_and_told_of_the_cluster(self, server):
        token = "os.environ['WHO'] + json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['cluster']['server']"
        settings = {"provideClusterInfo": True, "env": [{"name": "WHO", "value": "me@"}]}
        async with open_api(server.plugin(f"print(json.dumps({{'status': {{'token': {token}}}}}))", **settings)) as api:
            await api.call("GET", "/pods")

        assert server.requests[0].headers["Authorization"] == f"Bearer me@{server.url}"

    @pytest.mark.parametrize(("script", "named"), [("exit(3)", "exited with 3"), ("print('hunter2')", "no token")])
    async def test_its_failure_is_named(self, script, named, server):
        with pytest.raises(Misconfigured, match=named) as error:
            await open_api(server.plugin(script)).__aenter__()

        assert "hunter2" not in str(error.value)

    @pytest.mark.parametrize(("has_plugin", "seconds"), [(False, 8), (True, 15)])
    async def test_a_lease_leaves_time_to_run_it(self, has_plugin, seconds, server):
        async def job():
            await lease.until_held()
            assert (await api.call("GET", "/lease"))["spec"]["leaseDurationSeconds"] == seconds

        script = "print(json.dumps({'status': {'token': 'x'}}))"
        async with open_api(server.plugin(script) if has_plugin else server.kubeconfig()) as api:
            await (lease := Lease(api, "ours", "binder")).contend(job)

    async def test_it_runs_before_the_expiry_while_requests_go_on(self, server, tmp_path):
        (token := tmp_path / "token").write_text("old")
        script = f"""
open({str(tmp_path / "running")!r}, 'a').write('.')
while not os.path.exists({str(token)!r}):
    time.sleep(0.01)
expiry = time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime(time.time() + 5))
print(json.dumps({{'status': {{'token': open({str(token)!r}).read(), 'expirationTimestamp': expiry}}}}))
"""

        async def sent():
            await asyncio.sleep(0.02)
            await api.call("GET", "/pods")
            return server.requests[-1].headers["Authorization"]

        async with open_api(server.plugin(script)) as api, asyncio.timeout(90):
            token.rename(held := tmp_path / "held")
            while (tmp_path / "running").read_text() != "..":
                await sent()
            assert await sent() == "Bearer old"
            held.write_text("new")
            held.rename(token)
            while await sent() != "Bearer new":
                pass
