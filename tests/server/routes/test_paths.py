from http.client import HTTPConnection

import httpx
import pytest

from testkit.engine import Latch

ESCAPES = [
    "/",
    "/api/delete",
    "/slots",
    "/v1",
    "/v1/",
    "/v1x/models",
    "/V1/../api/delete",
    "//api/delete",
    "/v1/../api/delete",
    "/v1/..",
    "/v1/./../api/delete",
    "/v1/models/../../api/delete",
    "/v1/%2e%2e/api/delete",
    "/v1/.%2E/api/delete",
    "/v1/..%2fapi/delete",
    "/v1%2f..%2fapi/delete",
    "/v1/%252e%252e/api/delete",
    "/v1/..\\api\\delete",
    "/v1/..%5capi%5cdelete",
    "/v1/..;/api/delete",
    "/v1/..%20/api/delete",
    "/v1/.%09./api/delete",
    "/v1/%c0%ae%c0%ae/api/delete",
    "/v1/%ef%bc%8e%ef%bc%8e/api/delete",
    "/v1/x%00/../../api/delete",
    "/v1/x%0a",
    "/v1//../api/delete",
    "/tokenize/../api/delete",
    "/admin/../api/delete",
    "/metrics/../slots",
    "/docs",
    "/openapi.json",
]


def send_as_spelled(proxy, method, target):
    connection = HTTPConnection("127.0.0.1", proxy.port, timeout=20)
    connection.request(method, target, b"{}")
    status = connection.getresponse().status
    connection.close()
    return status


@pytest.fixture(autouse=True)
def _engine_answers_anything(engine):
    engine.script = lambda call: call.respond({"path": call.path})


@pytest.mark.parametrize("key", [None, "secret"])
def test_no_spelling_of_a_path_leaves_the_api(start_proxy, engine, key):
    proxy = start_proxy(upstream_key=key)
    for target in [*ESCAPES, f"{engine.url}/api/delete"]:
        for method in ("GET", "POST", "OPTIONS"):
            assert send_as_spelled(proxy, method, target) in (400, 404), target
    assert not engine.calls


@pytest.mark.parametrize(
    ("method", "target"),
    [
        ("POST", "/v1/rerank?a=../b"),
        ("GET", "/v1/models/org%2Fname:v1.5"),
        ("DELETE", "/v1/files/a"),
        ("PUT", "/v1/x/"),
    ],
)
def test_other_api_paths_pass_through(proxy, engine, method, target):
    response = proxy.http.request(method, target, content=b"\xffnot json")
    call = engine.calls[0]
    assert (call.method, call.path, call.query) == (method, *target.partition("?")[::2])
    assert call.body == b"\xffnot json"
    assert (response.json(), response.headers["x-cache"]) == ({"path": call.path}, "BYPASS")


def test_a_preflight_reaches_the_engine(proxy, engine):
    assert proxy.http.options("/v1/chat/completions").status_code == 200
    assert engine.calls[0].method == "OPTIONS"


def test_with_the_engines_key_only_listed_paths_pass(start_proxy, engine):
    proxy = start_proxy(upstream_key="secret")
    for target in ["/v1/load_lora_adapter", "/v1/chat/completions/", "/v1/responses/", "/v1/rerank/../files"]:
        assert send_as_spelled(proxy, "POST", target) == 404, target
    assert send_as_spelled(proxy, "DELETE", "/v1/models/m") == 404
    assert send_as_spelled(proxy, "OPTIONS", "/v1/load_lora_adapter") == 404
    assert not engine.calls
    assert send_as_spelled(proxy, "POST", "/v1/rerank") == 200
    assert send_as_spelled(start_proxy(upstream_key="secret", pass_through=["/v1/files"]), "POST", "/v1/files") == 200


def test_a_body_that_is_passed_on_streams_and_its_break_shows(proxy, engine):
    latch = Latch()

    async def script(call):
        await call.start(200, "audio/wav")
        await call.write(b"first")
        await latch.wait()
        await call.drop()

    engine.script = script
    with proxy.http.stream("POST", "/v1/audio/speech") as response:
        chunks = response.iter_raw()
        assert next(chunks) == b"first"
        latch.open()
        with pytest.raises(httpx.RemoteProtocolError):
            next(chunks)
