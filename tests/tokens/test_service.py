"""Tokenizers, counts and `/tokenize`, through the proxy."""

import json
import os
import subprocess
import sys
import threading

import pytest
import tokenizers

from proxy.tokens import tokenizer as tokenizer_module
from testkit.engine import completion
from testkit.serving import eventually
from tests.tokens import models

HELLO = [{"role": "user", "content": "Hello"}]
RENDERED = "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]


def encode(folder, text):
    return tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile().encode(text).ids


def tokenize(proxy, **request):
    return proxy.http.post("/tokenize", json={"model": "m", **request})


def test_tokenize_takes_messages_or_a_prompt(start_proxy, engine, folder):
    proxy, ids = start_proxy(tokenizer=folder), encode(folder, RENDERED)
    assert tokenize(proxy, messages=HELLO).json() == {"count": len(ids), "tokens": ids}
    assert tokenize(proxy, prompt=RENDERED).json()["tokens"] == ids
    assert tokenize(proxy, prompt="").json() == {"count": 0, "tokens": []}
    thinking = tokenize(proxy, messages=HELLO, chat_template_kwargs={"think": True}, return_token_strs=True).json()
    assert (thinking["tokens"][:-1], thinking["token_strs"][-1]) == (ids, "<think>")
    assert not engine.calls


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({}, "either"),
        ({"prompt": "a", "messages": HELLO}, "either"),
        ({"prompt": [1]}, "`prompt`"),
        ({"messages": []}, "`messages`"),
        ({"messages": IMAGE}, "only text"),
        ({"messages": HELLO, "tools": "all"}, "`tools`"),
        ({"messages": HELLO, "chat_template": "{{ 1 }}"}, "`chat_template`"),
        ({"prompt": "a", "add_special_tokens": "no"}, "`add_special_tokens`"),
    ],
)
def test_tokenize_names_what_is_wrong(start_proxy, folder, request_, cause):
    response = tokenize(start_proxy(tokenizer=folder), **request_)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_each_model_has_its_own_tokenizer(start_proxy, tmp_path):
    folder = models.save(tmp_path, models.sentencepiece())
    proxy = start_proxy(models={"m": {"tokenizer": folder}})
    assert tokenize(proxy, prompt="hello").json()["tokens"] == encode(folder, "hello")
    other = tokenize(proxy, model="other", prompt="hello")
    assert other.status_code == 400
    assert "--tokenizer" in other.json()["error"]["message"]


def test_the_tokenizer_counts_only_where_the_engine_does_not(start_proxy, engine, folder):
    proxy = start_proxy(tokenizer=folder, cache="off")
    proxy.chat()
    assert proxy.metric("prompt_tokens_total") == 10
    engine.script = lambda call: call.respond(completion("no usage"))
    assert "usage" not in proxy.chat().json()
    eventually(lambda: proxy.metric("prompt_tokens_total") == 10 + len(encode(folder, RENDERED)))


@pytest.mark.parametrize("details", [{}, {"prompt_tokens_details": {"cached_tokens": None}}])
def test_a_prediction_is_never_taken_for_a_report(start_proxy, engine, folder, details):
    usage = {"prompt_tokens": 900, "completion_tokens": 1, "total_tokens": 901, **details}
    engine.script = lambda call: call.respond(completion("yes", usage=usage))
    proxy = start_proxy(tokenizer=folder, cache="off")
    responses = [proxy.chat("hello " * 900) for _ in range(2)]
    assert [response.headers["x-warmfront-reuse"] for response in responses] == ["0.00", "1.00"]
    assert responses[1].json()["usage"] == usage
    assert proxy.metric("predicted_cached_tokens_total") > 800
    assert proxy.metric("engine_cached_tokens_total") == proxy.metric("engine_reported_tokens_total") == 0


def test_a_short_prompt_sent_during_the_download_leaves_a_key(start_proxy, redis_server, folder, monkeypatch):
    downloaded, load = threading.Event(), tokenizer_module.load
    monkeypatch.setattr(tokenizer_module, "load", lambda name: downloaded.wait(60) and load(folder))
    monkeypatch.setattr("proxy.app.TOKENIZER_WAIT", 0)
    proxy = start_proxy(tokenizer="org/model", redis=redis_server.url)
    assert proxy.chat().status_code == 200
    downloaded.set()
    [key] = eventually(lambda: redis_server.keys("tokens"))
    assert redis_server.client.ttl(key) > 0


def test_a_second_process_reads_a_long_prompt_from_redis(start_proxy, redis_server, folder):
    first, second = (start_proxy(tokenizer=folder, redis=redis_server.url) for _ in range(2))
    answer = tokenize(first, prompt="hello there " * 4000).json()
    eventually(lambda: redis_server.keys("tokens"))
    assert tokenize(second, prompt="hello there " * 4000).json() == answer
    assert second.metric("tokenized_tokens_total", source="redis") == answer["count"]


@pytest.mark.parametrize("content", [None, "{", '{"model": 1}'])
def test_a_tokenizer_that_does_not_load_costs_no_request(start_proxy, tmp_path, caplog, content):
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    proxy = start_proxy(tokenizer=str(tmp_path), tokens={"overflow": "refuse", "pad": True, "send_ids": True})
    assert tokenize(proxy, prompt="a").status_code == 503
    assert "x-warmfront-reuse" in proxy.chat().headers
    assert proxy.metric("degraded_total", mode="tokenizer_load") == 1
    assert caplog.text.count(f"{tmp_path} did not load") == 1


def test_a_tokenizer_that_appears_later_is_loaded(start_proxy, tmp_path, monkeypatch):
    monkeypatch.setattr("proxy.tokens.registry.FIRST_RETRY_SECONDS", 0.02)
    proxy = start_proxy(tokenizer=str(tmp_path / "late"))
    assert tokenize(proxy, prompt="a").status_code == 503
    os.rename(models.save(tmp_path / "partial", models.byte_level()), tmp_path / "late")
    eventually(lambda: tokenize(proxy, prompt="a").status_code == 200)


@pytest.mark.parametrize("tokens", [{}, {"pad": True, "send_ids": True}])
def test_a_template_that_raises_costs_no_request(start_proxy, engine, tmp_path, caplog, tokens):
    models.pose_as_vllm(engine)
    template = "{{ raise_exception('Cannot say ' + messages[0].content) }}"
    proxy = start_proxy(tokenizer=models.save(tmp_path, models.byte_level(), chat_template=template), tokens=tokens)
    assert [proxy.chat(f"secret {number}").status_code for number in range(3)] == [200] * 3
    eventually(lambda: proxy.metric("degraded_total", mode="tokenizer") == 3)
    assert caplog.text.count("tokenizer: TemplateError") == 1
    assert "secret" not in caplog.text
    assert "Cannot say Hello" in tokenize(proxy, messages=HELLO).json()["error"]["message"]


def test_the_backlog_is_bounded(start_proxy, monkeypatch, stack):
    never = threading.Event()
    stack.callback(never.set)
    monkeypatch.setattr(tokenizer_module, "load", lambda name: never.wait(60))
    monkeypatch.setattr("proxy.app.TOKENIZER_WAIT", 0)
    monkeypatch.setattr("proxy.tokens.counting.MAX_WAITING", 2)
    proxy = start_proxy(tokenizer="org/model")
    assert [proxy.chat(str(number)).status_code for number in range(5)] == [200] * 5
    assert proxy.metric("degraded_total", mode="tokenizer_backlog") == 3
    monkeypatch.setattr("proxy.tokens.tokenize.LOAD_SECONDS", 0)
    assert "still loading" in tokenize(proxy, prompt="a").text


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": "half \ud83d"}]},
        {"messages": HELLO, "tools": [{"function": {"name": "\ud83d"}}]},
        {"messages": [{"role": ["user"], "content": {"a": 1}}, {}], "tools": [{"function": 3}]},
        {"messages": [{"role": "assistant", "tool_calls": [1, {"function": []}]}], "chat_template_kwargs": 4},
        {"messages": IMAGE},
    ],
)
def test_odd_requests_reach_the_engine_as_they_came(start_proxy, engine, folder, fields):
    models.pose_as_ollama(engine, context=4096)
    proxy = start_proxy(tokenizer=folder, tokens={"overflow": "refuse", "pad": True, "block_size": 16})
    body = json.dumps({"model": "m", **fields}).encode()
    assert proxy.http.post("/v1/chat/completions", content=body).status_code == 200
    assert engine.calls[-1].body == body


def test_the_libraries_are_not_imported_without_a_tokenizer():
    program = "import sys, proxy.app; print(*{'tokenizers', 'jinja2', 'huggingface_hub'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
