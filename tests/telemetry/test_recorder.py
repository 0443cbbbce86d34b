import fcntl
import json
import stat
from pathlib import Path

import pytest
from pydantic_settings import SettingsError

from proxy.commands.explain.log import read_log
from proxy.dialects.registry import CHAT as CHAT_DIALECT
from proxy.dialects.registry import OLLAMA_CHAT
from proxy.telemetry import recorder
from testkit.commands import warmfront
from testkit.proxy import CHAT, chat_body, in_thread
from testkit.serving import eventually
from tests.rewrite.shapes import CLOCK
from tests.rewrite.traffic import RULES, Client

FIXTURE = Path(__file__).parents[1] / "fixtures/records/recording-v1.jsonl"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "requests.jsonl"


def records(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def test_bodies_are_kept_as_sent_with_hits_and_without_what_was_refused(engine, file):
    requests = [request for _, request in Client([CLOCK, RULES]).traffic(4)]
    spaced = b'{ "model": "m", "temperature": 0.0,\r\n"messages": [{"role": "user", "content": "caf\\u00e9\\n"}]}'
    with in_thread(upstream=engine.url, record=file) as proxy:
        rewrites = [proxy.http.post(CHAT, json=request).headers["x-warmfront-rewrite"] for request in requests]
        caches = [proxy.http.post(CHAT, content=spaced).headers["x-cache"] for _ in range(3)]
        assert proxy.http.post(CHAT, content=b"{").status_code == 400
    assert (rewrites[-1] != "none", caches) == (True, ["MISS", "HIT", "HIT"])
    assert [record["body"] for record in records(file)] == requests + 3 * [json.loads(spaced)]
    assert spaced.replace(b"\r\n", b"  ") in file.read_bytes()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize("cache", ["repeatable", "off"])
def test_a_request_that_says_no_store_is_not_written(engine, file, cache):
    with in_thread(upstream=engine.url, record=file, cache=cache) as proxy:
        for temperature, directives in [(0, "no-store"), (1, "max-age=5, No-Store")]:
            response = proxy.chat("private", temperature=temperature, headers={"cache-control": directives})
            assert response.status_code == 200
        proxy.chat("public", headers={"cache-control": "no-cache"})
    assert [record["body"] for record in records(file)] == [chat_body("public")]


def test_no_credential_is_written(engine, file):
    server = {"type": "mcp", "server_label": "desk", "authorization": "SECRET", "headers": {"x-key": "SECRET"}}
    body = chat_body(api_key="SECRET", tools=[server], mcp_servers=[{"name": "a", "authorization_token": "SECRET"}])
    with in_thread(upstream=engine.url, record=file) as proxy:
        proxy.http.post(f"{CHAT}?key=SECRET", json=body, headers={"authorization": "Bearer SECRET", "cookie": "SECRET"})
    assert "SECRET" not in file.read_text()
    assert records(file)[0]["body"] == chat_body(
        tools=[{"type": "mcp", "server_label": "desk"}], mcp_servers=[{"name": "a"}]
    )


def test_explain_keeps_the_tenants_of_a_recording_apart(engine, file):
    tenants = {"north": {"keys": ["n"]}, "south": {"keys": ["s"]}}
    with in_thread(upstream=engine.url, record=file, tenants=tenants) as proxy:
        for key, (_, request) in zip("nnnsx", Client([CLOCK, RULES]).traffic(5), strict=True):
            proxy.http.post(CHAT, json=request, headers={"authorization": f"Bearer {key}"})
        proxy.http.post(CHAT, json={"model": "m", "messages": "Hi"}, headers={"authorization": "Bearer n"})
    report = json.loads(warmfront("explain", file, "--json").stdout)
    assert [(family["tenant"], family["requests"]) for family in report["families"]] == [("north", 3), ("south", 1)]
    assert (sum(report["actions"].values()), report["skipped"]) == (2, 1)


def test_a_full_file_stops_growing_until_it_is_moved_away(start_proxy, file):
    proxy = start_proxy(record=file, record_bytes=1000)
    assert {proxy.chat(str(number)).status_code for number in range(5)} == {200}
    eventually(lambda: proxy.metric("degraded_total", mode="record_full") == 3)
    assert (len(records(file)), file.stat().st_size <= 1000) == (2, True)
    file.unlink()
    proxy.chat("again")
    eventually(lambda: file.exists() and b"again" in file.read_bytes())


def test_a_stuck_disk_holds_up_no_request_and_what_waits_is_bounded(engine, file, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_WAITING_BYTES", 100)
    with in_thread(upstream=engine.url, record=file) as proxy, file.open("w") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        assert {proxy.chat(str(number)).status_code for number in range(5)} == {200}
        assert proxy.metric("degraded_total", mode="record") == 3
    assert [record["body"] for record in records(file)] == [chat_body("0"), chat_body("1")]


def test_a_file_that_cannot_be_written_fails_no_request(start_proxy, tmp_path):
    proxy = start_proxy(record=tmp_path / "gone/requests.jsonl")
    assert proxy.chat().status_code == 200
    eventually(lambda: proxy.metric("degraded_total", mode="record") == 1)


def test_an_old_recording_is_made_private_and_continued_after_its_last_whole_line(engine, file):
    file.write_bytes(FIXTURE.read_bytes() + b'{"warmfront_record":1,"ti')
    file.chmod(0o644)
    with in_thread(upstream=engine.url, record=file) as proxy:
        proxy.chat("new")
    with file.open("rb") as log:
        first, second, third = read_log(log)
    assert (first.tenant, first.dialect, second.dialect) == ("north", CHAT_DIALECT, OLLAMA_CHAT)
    assert (first.request, third.request) == (chat_body(), chat_body("new"))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("notes.txt", "other than a recording"),
        ("link", "symbolic link"),
        ("no/file", "No such file"),
        (".", "directory"),
    ],
)
def test_a_bad_file_stops_the_start_and_is_left_alone(tmp_path, name, cause):
    (notes := tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link").symlink_to(notes)
    with pytest.raises(SettingsError, match=f"record: .*{cause}"):
        warmfront("serve", "--upstream", "http://127.0.0.1:9", "--record", tmp_path / name)
    assert notes.read_text() == "mine"
