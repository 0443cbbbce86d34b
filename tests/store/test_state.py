"""What outlives a restart when there is no Redis."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from proxy import Settings
from proxy.commands.running import status_link
from proxy.store.database import VERSION, Database
from testkit.caching_engine import CachingScript
from testkit.commands import warmfront
from testkit.model_engine import ScriptedModel, pose_as_llamacpp
from testkit.proxy import each_worker, in_thread
from testkit.serving import eventually
from tests.tokens import models
from tests.traits.templates import IN_PLACE

pytestmark = pytest.mark.usefixtures("finished_reviews")

ADMIN = {"authorization": "Bearer token"}
RULES = "\n\n".join(
    f"Platform {name} serves trains to the coast, and has a lift for wheelchairs." for name in "ABCDEFGHIJ" * 3
)
PIN = {"move": "fixed", "text": "has a lift"}
FULL = {"mode": "full"}
FIXTURE = Path(__file__).parents[1] / "fixtures/records/state-v1.sqlite"


def turn(proxy, number, *, who="Ada", rules=RULES, **options):
    """A chat with a clock at the top of its system text."""
    messages = [{"role": "system", "content": f"Time: 10:{10 + number}\n\n{rules}"}]
    for step in range(number + 1):
        messages.append({"role": "user", "content": f"{who} asks question {step} about the night train. " * 4})
        messages.append({"role": "assistant", "content": "Yes."})
    response = proxy.chat(messages=messages[:-1], temperature=1, stream=True, **options)
    assert response.status_code == 200
    return response.headers["x-warmfront-rewrite"]


def kinds(folder):
    with closing(sqlite3.connect(folder / "state.sqlite")) as connection:
        return {key.split(":")[2] for (key,) in connection.execute("SELECT key FROM records")}


def learn(proxy, folder):
    """Chats until the clock goes to the last message and that is stored. Returns the last number."""
    number = next(number for number in range(40) if turn(proxy, number) == "last-message")
    for later in (number + 1, number + 2):
        turn(proxy, later)
    with closing(sqlite3.connect(folder / "state.sqlite")) as connection:
        eventually(
            lambda: len(connection.execute("SELECT key FROM records WHERE key GLOB '*:form:*'").fetchall()) > later
        )
    return later


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("state.sqlite*"))


def approvals(proxy):
    return proxy.http.get("/admin/suggestions", headers=ADMIN).json()["approvals"]


def warnings(caplog):
    return [record.message for record in caplog.records if record.message.startswith("state:") and record.levelno > 20]


def test_after_sigkill_the_next_turn_is_forwarded_as_without_it(start_command, engine, tmp_path):
    env = {"WARMFRONT_STATE_DIR": str(tmp_path), "WARMFRONT_REWRITE__MODE": "full"}
    first = start_command("--upstream", engine.url, env=env)
    number = learn(first, tmp_path)
    shutil.copytree(tmp_path, tmp_path / "as-left", ignore=shutil.ignore_patterns("as-left"))  # with no clean stop
    turn(first, number + 1)
    first.server.process.kill()
    second = start_command("--upstream", engine.url, env=env | {"WARMFRONT_STATE_DIR": str(tmp_path / "as-left")})
    assert turn(second, number + 1) != "none"
    assert engine.calls[-1].body == engine.calls[-2].body


def test_the_template_is_known_before_it_is_read_again(engine, tmp_path):
    pose_as_llamacpp(engine)
    ScriptedModel(engine, IN_PLACE)
    settings = {"upstream": engine.url, "state_dir": tmp_path, "admin_token": "token"}

    def late_system(proxy):
        return [
            own["template"]["late_system"] for own in proxy.http.get("/admin/stats", headers=ADMIN).json()["traits"]
        ]

    with in_thread(**settings) as proxy:
        eventually(lambda: late_system(proxy) == ["in-place"])
    engine.renderer = lambda call: call.respond({}, 503)
    with in_thread(**settings) as proxy:
        turn(proxy, 0)
        assert late_system(proxy) == ["in-place"]


def test_a_layout_outlives_a_restart_and_an_edit_and_has_no_text_on_disk(engine, tmp_path):
    settings = {"upstream": engine.url, "state_dir": tmp_path, "rewrite": FULL}
    with in_thread(**settings) as proxy:
        moved = [turn(proxy, number, rules=f"{RULES}\n\nIt is Monday.") for number in range(6)][-1]
    assert moved != "none"
    assert not any(word in on_disk(tmp_path) for word in (b"Platform", b"Time:", b"night train", b"reply"))
    with in_thread(**settings) as proxy:
        assert turn(proxy, 0, who="Bo", rules=f"{RULES}\n\nIt is Tuesday.") == moved


def test_a_conversation_keeps_its_engine_in_a_pool(start_engine, tmp_path):
    engines = [start_engine() for _ in range(3)]
    caches = [CachingScript() for _ in engines]
    for engine, cache in zip(engines, caches, strict=True):
        engine.script = cache
    names = ["Ada", "Bo", "Cy", "Di", "Ed", "Flo"]
    for number, order in enumerate([names, names[::-1]]):
        with in_thread(upstream=[engine.url for engine in engines], state_dir=tmp_path) as proxy:
            for who in order:
                messages = [
                    {"role": ("user", "assistant")[at % 2], "content": who * 200} for at in range(2 * number + 1)
                ]
                proxy.chat(messages=messages, stream=True)
    assert sum(reused > 400 for cache in caches for reused in cache.reused) == len(names)


def test_a_purge_leaves_approvals_and_totals_and_spares_the_warmfront_of_another_engine(start_engine, tmp_path):
    settings = {"state_dir": tmp_path, "rewrite": FULL, "admin_token": "token"}
    one, other = start_engine().url, start_engine().url
    with in_thread(upstream=one, **settings) as proxy, in_thread(upstream=other, **settings) as neighbour:
        for number in range(6):
            turn(proxy, number)
        assert turn(neighbour, 0) == "none"
        assert neighbour.http.post("/admin/purge", json={"everything": True}, headers=ADMIN).status_code == 200
        eventually(lambda: "layout" in kinds(tmp_path))
        assert proxy.http.post("/admin/approvals", json=PIN, headers=ADMIN).json()["is_stored"]
        assert not approvals(neighbour)
        assert proxy.http.post("/admin/purge", json={"everything": True}, headers=ADMIN).status_code == 200
    assert kinds(tmp_path) == {"approvals", "savings"}
    assert b":layout:" not in on_disk(tmp_path)
    with in_thread(upstream=one, **settings) as proxy:
        assert [own["setting"]["move"] for own in approvals(proxy)] == ["fixed"]


def test_a_pin_holds_under_each_name_of_this_machine(engine, tmp_path):
    settings = {"state_dir": tmp_path, "admin_token": "token"}
    with in_thread(upstream=engine.url, **settings) as proxy:
        proxy.http.post("/admin/approvals", json=PIN, headers=ADMIN)
    with in_thread(upstream=f"http://localhost:{engine.port}/v1", **settings) as proxy:
        assert [own["setting"]["text"] for own in approvals(proxy)] == [[PIN["text"]]]


def test_workers_share_it(start_command, engine, stack, tmp_path):
    env = {"WARMFRONT_STATE_DIR": str(tmp_path), "WARMFRONT_REWRITE__MODE": "full"}
    proxy = start_command("--upstream", engine.url, "--workers", "2", env=env)
    one, other = each_worker(proxy, stack)
    number = learn(one, tmp_path)
    assert turn(other, number + 1) != "none"
    token = {"authorization": f"Bearer {(tmp_path / 'admin-token').read_text().strip()}"}
    assert [own.http.get("/admin/stats", headers=token).status_code for own in (one, other)] == [200, 200]
    assert proxy.metric("degraded_total", mode="state") == 0


def test_no_store_leaves_nothing_on_disk(start_engine, tmp_path):
    with in_thread(upstream=[start_engine().url, start_engine().url], state_dir=tmp_path, rewrite=FULL) as proxy:
        assert [turn(proxy, number, headers={"cache-control": "no-store"}) for number in range(6)][-1] != "none"
        assert not kinds(tmp_path)
        proxy.chat(temperature=1)  # another application's request takes nothing along
    assert kinds(tmp_path) == {"form", "route", "savings"}


def test_no_store_leaves_nothing_in_redis(start_engine, redis_server, tmp_path):
    settings = {
        "redis": redis_server.url,
        "timeouts": {"redis": 10},
        "tokenizer": models.save(tmp_path, models.byte_level()),
    }
    with in_thread(upstream=[start_engine().url, start_engine().url], **settings) as proxy:
        for number in range(6):
            turn(proxy, number, headers={"cache-control": "no-store"})
        eventually(lambda: proxy.metric("suggestions_total") and proxy.metric("tokenized_tokens_total"))
        proxy.http.post("/tokenize", json={"model": "m", "prompt": RULES}, headers={"cache-control": "no-store"})
    assert {key.split(b":")[2] for key in redis_server.client.scan_iter()} <= {b"ahead", b"savings", b"template"}


def not_a_folder(folder):
    folder.write_text("")


def corrupt(folder):
    folder.mkdir()
    (folder / "state.sqlite").write_bytes(b"not a database" * 1000)


def of_a_later_release(folder):
    folder.mkdir()
    with closing(sqlite3.connect(folder / "state.sqlite")) as connection:
        connection.execute(f"PRAGMA user_version = {VERSION + 1}")


def refusing_writes(folder):
    with closing(Database(folder / "state.sqlite", "")) as database:
        database.tidy()
    with closing(sqlite3.connect(folder / "state.sqlite")) as connection:
        connection.execute("CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'full'); END")


@pytest.mark.parametrize("spoil", [not_a_folder, corrupt, of_a_later_release, refusing_writes])
def test_a_store_that_fails_costs_one_warning_and_no_request(start_proxy, tmp_path, caplog, spoil):
    spoil(folder := tmp_path / "state")
    proxy = start_proxy(state_dir=folder, rewrite=FULL, admin_token="token")
    assert [turn(proxy, number) for number in range(6)][-1] != "none"
    assert proxy.http.post("/admin/approvals", json=PIN, headers=ADMIN).json()["is_stored"] == (spoil is corrupt)
    assert len(approvals(proxy)) == 1
    assert len(warnings(caplog)) == 1
    assert proxy.metric("degraded_total", mode="state") > 0


def test_a_folder_that_is_deleted_comes_back_with_the_approvals(start_proxy, tmp_path):
    proxy = start_proxy(state_dir=(folder := tmp_path / "state"), admin_token="token")
    proxy.http.post("/admin/approvals", json=PIN, headers=ADMIN)
    shutil.rmtree(folder)
    eventually(lambda: b"has a lift" in on_disk(folder))


def test_the_file_is_bounded_and_keeps_what_lasts_longest(tmp_path, clock):
    with closing(Database(tmp_path / "state.sqlite", "", max_bytes=1 << 18)) as database:
        database.write({"lasting": (b"1", clock.now + 1e6), "expired": (b"1", clock.now)})
        for batch in range(100):
            database.write({f"{batch}-{row}": (bytes(400), clock.now + 1 + batch) for row in range(20)})
            database.tidy()
        assert set(database.read(["lasting", "expired", "0-0", "99-0"])) == {"lasting", "99-0"}
        with pytest.raises(sqlite3.OperationalError, match="full"):
            database.write({"large": (bytes(1 << 18), clock.now + 1)})
    assert (tmp_path / "state.sqlite").stat().st_size <= 1 << 18


def test_the_first_format_opens(start_proxy, engine, tmp_path):
    pose_as_llamacpp(engine)
    shutil.copy(FIXTURE, tmp_path / "state.sqlite")
    with closing(sqlite3.connect(tmp_path / "state.sqlite")) as connection, connection:
        connection.execute("UPDATE records SET space = ?, expires = 1e12", [engine.url])
    proxy = start_proxy(state_dir=tmp_path, rewrite=FULL, admin_token="token")
    assert turn(proxy, 6) != "none"
    assert len(approvals(proxy)) == 1
    assert proxy.metric("degraded_total") == proxy.metric("degraded_total", mode="template")


def test_on_loopback_the_commands_need_no_set_up(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    links = []
    for _ in range(2):
        with in_thread(upstream=engine.url, state_dir=None) as proxy:
            assert warmfront("pin", "fixed", "has a lift", "--url", proxy.url).exit_code == 0
            assert proxy.http.get("/admin/stats").status_code == 401
            files = list((tmp_path / "warmfront").iterdir())
            assert not any(path.stat().st_mode & 0o077 for path in [tmp_path / "warmfront", *files])
            links.append(status_link(Settings()))
    token = (tmp_path / "warmfront/admin-token").read_text().strip()
    assert links == [f"http://127.0.0.1:8400/admin/#token={token}"] * 2


def test_no_token_is_made_for_other_addresses_or_sent_to_them(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("WARMFRONT_STATE_DIR", str(tmp_path))
    assert status_link(Settings(host="0.0.0.0")) is None
    assert status_link(Settings(admin_token="secret")) == "http://127.0.0.1:8400/admin/"
    assert not list(tmp_path.iterdir())
    assert status_link(Settings())
    engine.script = lambda call: call.refuse(401)
    result = warmfront("suggestions", "--url", f"http://0.0.0.0:{engine.port}")
    assert (result.exit_code, [call.headers.get("authorization") for call in engine.calls]) == (2, [None])
