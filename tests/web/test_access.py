"""Token authentication, the loopback restriction and the request limits."""

import httpx
import pytest
from click.testing import CliRunner

from logicrec.cli import main
from logicrec.common.errors import InputError
from logicrec.web import server
from tests.web.shop import TOKEN


@pytest.fixture
def anonymous_client(shop_client):
    with httpx.Client(base_url=shop_client.base_url, trust_env=False) as client:
        yield client


@pytest.fixture
def bind_attempts(monkeypatch):
    """The hosts that `serve` tries to bind. Each attempt fails, so no socket is opened."""
    hosts = []

    def record_and_fail(host, port):
        hosts.append(host)
        raise InputError("no socket in this test")

    monkeypatch.setattr(server, "_bind_socket", record_and_fail)
    return hosts


def run_failing_serve(*arguments, token=None):
    result = CliRunner().invoke(main, ["serve", *map(str, arguments)], env={"LOGICREC_TOKEN": token})
    assert result.exit_code == 2, result.output
    return result.output


def test_all_routes_except_health_require_the_token(shop_client, anonymous_client):
    routes = [
        (method, path)
        for path, operations in anonymous_client.get("/openapi.json").json()["paths"].items()
        for method in operations
    ]
    assert [path for method, path in routes if anonymous_client.request(method, path).status_code != 401] == ["/health"]
    assert all(shop_client.request(method, path).status_code != 401 for method, path in routes)
    assert [anonymous_client.get(path).status_code for path in ("/", "/docs", "/static/explorer.js")] == [200] * 3


@pytest.mark.parametrize(
    "authorization", ["Bearer", "Bearer wrong", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN, "Bearer é"]
)
def test_wrong_token_is_rejected(anonymous_client, authorization):
    response = anonymous_client.get("/recommend?user=ann", headers={"Authorization": authorization.encode()})
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_static_route_does_not_leave_its_directory(anonymous_client):
    assert anonymous_client.get("/static/%2e%2e/app.py").status_code == 404
    assert anonymous_client.get("/static/%2e%2e/history?user=ann").status_code == 404


def test_default_host_is_loopback(bind_attempts):
    run_failing_serve("model")
    assert bind_attempts == ["127.0.0.1"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_non_loopback_host_requires_a_token(bind_attempts, tmp_path, host):
    assert "set a token" in run_failing_serve("model", "--host", host)
    assert "cannot be empty" in run_failing_serve("model", "--host", host, "--token", " ")
    assert bind_attempts == []
    (tmp_path / "token").write_text("secret\n")
    run_failing_serve("model", "--host", host, token="secret")
    run_failing_serve("model", "--host", host, "--token-file", tmp_path / "token")
    assert bind_attempts == [host, host]


@pytest.mark.parametrize("headers", [{"Host": "site.example"}, {"Origin": "https://site.example"}, {"Origin": "null"}])
def test_cross_origin_requests_are_rejected_without_a_token(example_client, shop_client, headers):
    assert example_client.get("/history?user=u17", headers=headers).status_code == 403
    assert shop_client.get("/history?user=ann", headers=headers).status_code == 200


def test_port_in_use_and_missing_model_are_reported(example_client, tmp_path):
    assert "cannot listen on 127.0.0.1" in run_failing_serve(tmp_path, "--port", example_client.base_url.port)
    assert "no such model" in run_failing_serve(tmp_path / "nothing", "--port", 0)


def test_request_size_and_n_are_limited(shop_client):
    body, headers = b'{"user": "ann"}', {"Content-Type": "application/json"}
    assert shop_client.post("/recommend", content=body.ljust(4000), headers=headers).status_code == 200
    assert shop_client.post("/recommend", content=body.ljust(4001), headers=headers).status_code == 413
    chunks = iter([body, *[b" " * 1000] * 5])
    assert shop_client.post("/recommend", content=chunks, headers=headers).status_code == 413
    assert shop_client.get("/recommend", params={"user": "ann", "deny": ["m1"] * 600}).status_code == 413
    for path in ("/recommend?user=ann", "/explain?user=ann&item=m1"):
        assert [shop_client.get(f"{path}&n={n}").status_code for n in (20, 21)] == [200, 400]
