"""Saved slots and llama.cpp's router, with the stand-ins. The engine's own counts are asserted."""

import random
import re
import shutil
from contextlib import ExitStack

import httpx
import pytest

from scripts.testbed import engines
from scripts.testbed.servers import free_port
from testkit.serving import eventually

pytestmark = pytest.mark.usefixtures("smol_folder")

ADMIN = {"authorization": "Bearer token"}
WORDS = ["ledger", "ferry", "parser", "invoice", "lantern", "harbour", "queue", "roster"]
SHORT_TURN = 80  # tokens


class Chat:
    def __init__(self, proxy, seed=0, **headers):
        self.proxy, self.headers = proxy, headers
        self.messages = [{"role": "system", "content": " ".join(random.Random(seed).choices(WORDS, k=1200))}]

    def turn(self, model="m"):
        """Returns the tokens that the engine read meanwhile, those of Warmfront's own calls among them."""
        before = self._tokens_read(model)
        self.messages.append({"role": "user", "content": f"Question {len(self.messages)}: what leaves next?"})
        fields = {"model": model, "temperature": 1, "max_tokens": 8, "grammar": 'root ::= "The ferry."'}
        answer = self.proxy.chat(messages=self.messages, headers=self.headers, **fields).json()
        self.messages.append({"role": "assistant", "content": answer["choices"][0]["message"]["content"]})
        return self._tokens_read(model) - before

    def _tokens_read(self, model):
        page = httpx.get(f"{self.proxy.engine}/metrics?model={model}&autoload=false", trust_env=False)
        return float(re.search(r"(?m)^llamacpp:prompt_tokens_total (\S+)", page.text)[1]) if page.is_success else 0


class Restartable:
    def __init__(self, stack, folder, kind, *arguments):
        self.port, self.folder = free_port(), folder
        self.url = f"http://127.0.0.1:{self.port}"
        self._arguments, self._running = (kind, "-c", 8192, "--slot-save-path", folder, *arguments), ExitStack()
        stack.enter_context(self._running)
        self.restart()

    def restart(self):
        self._running.close()
        self._running.enter_context(engines.llamacpp_standin(*self._arguments, port=self.port))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "slots").mkdir()
    return tmp_path / "slots"


@pytest.fixture
def start(start_proxy):
    def start(engine, **settings):
        proxy = start_proxy(upstream=engine.url, ahead="auto", admin_token="token", **settings)
        proxy.engine = engine.url
        return proxy

    return start


def wait_for_saves(proxy, count=1):
    eventually(lambda: proxy.metric("slot_files_total", action="save") >= count)
    proxy.chat("Hi", temperature=1, max_tokens=2, grammar='root ::= "a"')  # which waits until the save has ended


def filled(folder):
    return [path for path in folder.iterdir() if path.stat().st_size > 1000]


@pytest.mark.parametrize(("kind", "slots"), [("dense", 1), ("recurrent", -1), ("window", 2)])
def test_a_conversation_comes_back_after_a_restart(stack, folder, start, kind, slots):
    engine = Restartable(stack, folder, kind, "-np", slots)
    chat = Chat(proxy := start(engine))
    assert chat.turn() > 1200
    wait_for_saves(proxy)
    assert chat.turn() < SHORT_TURN
    engine.restart()
    assert chat.turn() < SHORT_TURN
    assert proxy.metric("slot_files_total", action="restore") == 1
    assert proxy.metric("degraded_total", mode="saved_slots") == 0


def test_a_file_serves_a_later_warmfront_but_no_other_tenant_and_a_purge_empties_it(stack, folder, start, tmp_path):
    engine = Restartable(stack, folder, "dense")
    Chat(first := start(engine, state_dir=tmp_path), 1, **{"cache-control": "no-store"}).turn()
    Chat(first, authorization="Bearer red").turn()
    wait_for_saves(first)
    assert len(filled(folder)) == 1
    second = start(engine, state_dir=tmp_path)
    engine.restart()
    assert Chat(second, **{"authorization": "Bearer blue", "cache-control": "no-store"}).turn() > 1200
    engine.restart()
    assert Chat(second, **{"authorization": "Bearer red", "cache-control": "no-store"}).turn() < SHORT_TURN
    assert second.http.post("/admin/purge", json={"everything": True}, headers=ADMIN).status_code == 200
    eventually(lambda: not filled(folder))


def test_other_weights_under_the_same_name_get_nothing(stack, folder, start, tmp_path):
    model = shutil.copy(engines.standin("dense"), tmp_path / "m.gguf")
    engine = Restartable(stack, folder, "dense", "-m", model)
    chat = Chat(proxy := start(engine))
    chat.turn()
    wait_for_saves(proxy)
    with open(model, "r+b") as weights:  # two stretches of the last tensors change places
        weights.seek(-32768, 2)
        tail = weights.read()
        weights.seek(-32768, 2)
        weights.write(tail[16384:] + tail[:16384])
    engine.restart()
    assert chat.turn() > 1200
    assert proxy.metric("slot_files_total", action="restore") == 0


def test_a_file_that_is_gone_or_over_the_limit_costs_no_request(stack, folder, start):
    engine = Restartable(stack, folder, "dense", "-np", 1, "--cache-ram", 0)
    chat = Chat(proxy := start(engine))
    chat.turn()
    wait_for_saves(proxy)
    (file,) = filled(folder)
    size = file.stat().st_size
    file.unlink()
    engine.restart()
    chat.headers = {"cache-control": "no-store"}
    chat.turn()
    assert proxy.metric("slot_files_total", action="restore") == 0
    chat = Chat(proxy := start(engine, saved_slots=size // 2), 1)
    chat.turn()
    wait_for_saves(proxy)
    assert not filled(folder)


def test_behind_the_router_a_swap_costs_no_reading_and_only_clients_load(stack, folder, start, tmp_path):
    (models := tmp_path / "models").mkdir()
    for name, kind in ("m", "recurrent"), ("other", "dense"):
        (models / f"{name}.gguf").symlink_to(engines.standin(kind))
    router = stack.enter_context(engines.llamacpp_router(models, "-c", 8192, "--slot-save-path", folder))
    one, other = Chat(proxy := start(router)), Chat(proxy, 1)
    assert min(one.turn(), other.turn("other")) > 1200  # with no pause in between
    assert max(one.turn(), other.turn("other")) < SHORT_TURN
    eventually(
        lambda: [own["template_from"] for own in proxy.http.get("/admin/stats", headers=ADMIN).json()["traits"]].count(
            "engine"
        )
    )
    assert re.findall(r"spawning server instance with name=(\w+)", router.log.read_text()) == ["m", "other"] * 2
    assert proxy.metric("degraded_total") == 0
