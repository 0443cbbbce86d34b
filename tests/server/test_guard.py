"""A web page reaches nothing through Warmfront that the engine would refuse it."""

import json
import socket

import pytest
from pydantic import ValidationError

from proxy import Settings
from testkit.proxy import CHAT, chat_body

PAGE = "https://page.example"
PATHS = ("/api/tags", "/v1/models", "/v1/files", "/props", "/metrics", "/admin/", "/admin/stats", "/nothing")
PREFLIGHT = {"access-control-request-method": "POST"}


def statuses(proxy, header, values):
    return {value: proxy.chat(headers={header: value}).status_code for value in values}


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0"])
def test_a_name_that_was_pointed_at_this_machine_gets_only_the_probes(start_proxy, engine, address):
    proxy = start_proxy(host=address, admin_token="token")
    headers = {"host": "page.example:8400", "authorization": "Bearer token"}
    assert proxy.chat(headers={"authorization": "Bearer token"}).status_code == 200
    for response in [proxy.chat(headers=headers), *(proxy.http.get(path, headers=headers) for path in PATHS)]:
        assert (response.status_code, "`allowed_hosts`" in response.text) == (403, True), response.url
    assert len(engine.calls) == 1
    assert [proxy.http.get(path, headers=headers).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert proxy.metric("errors_total", reason="forbidden") == 6


def test_addresses_and_private_names_need_no_setting(proxy):
    own = ["LOCALHOST:1", "localhost.", "a.localhost", "10.1.2.3:8400", "[::1]:8400", "[::ffff:10.1.2.3]", "nas.local"]
    own += ["warmfront:8400", "host.docker.internal", "warmfront.ml.svc", "warmfront.ml.svc.cluster.local:80"]
    own.append(socket.gethostname())
    assert statuses(proxy, "host", own) == dict.fromkeys(own, 200)
    foreign = ["localhost.page.example", "127.0.0.1.page.example", "page.example.", "a.notlocal", "page.example:x"]
    foreign += ["localhost, page.example", "localhost@page.example", "a" * 400 + ".example"]
    assert statuses(proxy, "host", foreign) == dict.fromkeys(foreign, 403)


def test_hosts_can_be_named(start_proxy, monkeypatch):
    monkeypatch.setenv("WARMFRONT_ALLOWED_HOSTS", "LLM.example.com, *.example.org")
    expected = {"llm.example.com:443": 200, "a.b.example.org": 200, "example.org": 403, "a.llm.example.com": 403}
    assert statuses(start_proxy(), "host", expected) == expected
    assert start_proxy(allowed_hosts=["*"]).chat(headers={"host": "page.example"}).status_code == 200


@pytest.mark.parametrize("settings", [{}, {"tenant_header": "x-tenant"}])
def test_a_page_cannot_use_the_key_that_warmfront_holds(start_proxy, engine, settings):
    proxy = start_proxy(upstream_key="secret", **settings)
    as_text = {"origin": PAGE, "content-type": "text/plain"}
    for response in (
        proxy.http.post(CHAT, content=json.dumps(chat_body()), headers=as_text),
        proxy.http.options(CHAT, headers={"origin": PAGE} | PREFLIGHT),
        proxy.http.get("/v1/models/m", headers={"sec-fetch-site": "cross-site", "sec-fetch-mode": "no-cors"}),
    ):
        assert (response.status_code, "`allowed_origins`" in response.json()["error"]["message"]) == (403, True)
        assert "access-control-allow-origin" not in response.headers
    foreign = ["null", "", "http://localhost.page.example", "http://192.168.1.9", "https://a-extension.example"]
    assert statuses(proxy, "origin", foreign) == dict.fromkeys(foreign, 403)
    assert not engine.calls
    local = ["http://localhost:3000", "http://[::1]", "vscode-webview://a1", "chrome-extension://b2", "app://."]
    assert statuses(proxy, "origin", local) == dict.fromkeys(local, 200)
    assert proxy.chat(headers={"host": "nas.local:81", "origin": "http://nas.local:81"}).status_code == 200


@pytest.mark.parametrize("key", [None, "secret"])
def test_named_origins_are_the_only_ones(start_proxy, key):
    named = ["https://Chat.example:443/", "https://*.example.org", "http://[fd00::1]:*"]
    expected = {"https://chat.example": 200, "https://a.example.org": 200, "http://[fd00::1]:3000": 200}
    expected |= {"http://chat.example": 403, "https://chat.example:8443": 403, "https://a.example.org.example": 403}
    assert statuses(start_proxy(upstream_key=key, allowed_origins=named), "origin", expected) == expected


def test_otherwise_the_engine_decides_and_a_page_learns_nothing_from_warmfront(proxy, engine):
    engine.script = lambda call: call.respond({"refused": call.headers["origin"]}, 403)
    assert proxy.chat(headers={"origin": PAGE}).json() == {"refused": PAGE}
    errors = [proxy.http.post(CHAT, content=b"{", headers={"origin": origin}) for origin in (PAGE, "http://localhost")]
    assert [error.headers.get("access-control-allow-origin") for error in errors] == [None, "*"]


@pytest.mark.parametrize(
    "settings",
    [
        {"allowed_hosts": ["https://llm.example.com"]},
        {"allowed_hosts": ["llm.example.com:8400"]},
        {"allowed_hosts": ["*example.com"]},
        {"allowed_origins": ["chat.example.com"]},
        {"allowed_origins": ["https://chat.example.com/app"]},
    ],
)
def test_an_entry_that_would_not_match_as_meant_is_refused(settings):
    with pytest.raises(ValidationError, match="such as"):
        Settings(**settings)
