import pytest

from connectors.kubernetes.proxies import proxy_for

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("10.96.0.1", "example.test, 10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("10.96.0.1", "10.96.3.4/12", True),
        ("10.96.0.1:6443", "10.96.0.1:6443", True),
        ("10.96.0.1", "10.96.0.1:6443", False),
        ("10.96.0.1", "0.1,10.96.0.0/99,,:", False),
        ("[fd00::1]:443", "10.0.0.0/8,fd00::/8", True),
        ("[fd00::1]", "fd00:0::1", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("[fd00::1]", "fd00::2", False),
        ("api.corp.test", "CORP.test", True),
        ("corp.test", "corp.test:443", True),
        ("corp.test", ".corp.test", False),
        ("api.corp.test", "*.corp.test", True),
        ("notcorp.test", "corp.test,10.0.0.0/8", False),
        ("corp.test", "other.test,*", True),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy(server, no_proxy, direct):
    assert proxy_for(f"https://{server}", {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}) == (None if direct else PROXY)


def test_which_variable_counts():
    assert proxy_for("https://corp.test", {"HTTP_PROXY": PROXY}) is None
    assert proxy_for("https://corp.test", {"https_proxy": "proxy.test:3128"}) == PROXY
    assert proxy_for("http://corp.test", {"HTTP_PROXY": PROXY, "http_proxy": "other.test"}) == PROXY
    assert proxy_for("http://corp.test", {"HTTP_PROXY": PROXY, "no_proxy": "corp.test"}) is None
