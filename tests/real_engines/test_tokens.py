"""Compares Warmfront's rendering and token counts with those of real engines."""

import random
import shutil

import httpx
import pytest

from proxy.engines.profiles import probe_engine
from proxy.model.response import BufferedResponse
from scripts.testbed import engines
from testkit.chats import converse, varied_chats
from testkit.prose import paragraph
from testkit.serving import eventually

CONTEXT = 256
# Ollama made the model's file, and wrote `default` here where llama.cpp's own converter names the model's rule.
OWN_SPLITTING = ("--override-kv", "tokenizer.ggml.pre=str:smollm")


async def probed(server):
    async with httpx.AsyncClient(base_url=server.url, trust_env=False) as client:

        async def ask(path, body=None):
            response = await client.request("POST" if body else "GET", path, json=body)
            return BufferedResponse(response.status_code, response.headers, response.content)

        return await probe_engine(ask, None, None)


@pytest.mark.parametrize("tools", [False, True], ids=["own template", "template with tools"])
def test_ids_equal_llamacpps(start_llamacpp, shallow, start_proxy, smol_folder, tmp_path, tools):
    server = start_llamacpp(
        *shallow, *OWN_SPLITTING, *(["--chat-template-file", engines.TOOLS_TEMPLATE] if tools else [])
    )
    for file in smol_folder.glob("tokenizer*.json"):
        shutil.copy(file, tmp_path)
    if tools:
        shutil.copy(engines.TOOLS_TEMPLATE, tmp_path / "chat_template.jinja")
    proxy = start_proxy(upstream=server.url, tokenizer=str(tmp_path))
    different = []
    with httpx.Client(base_url=server.url, trust_env=False) as engine:
        for name, chat in varied_chats().items():
            text = engine.post("/apply-template", json=chat).json()["prompt"]
            theirs = engine.post("/tokenize", json={"content": text, "add_special": True}).json()["tokens"]
            if proxy.http.post("/tokenize", json={"model": "smol", **chat}).json()["tokens"] != theirs:
                different.append(name)
    assert different == []


@pytest.mark.parametrize("with_tokenizer", [True, False], ids=["tokens", "characters"])
def test_predicted_reuse_is_what_llamacpp_reports(start_llamacpp, shallow, start_proxy, smol_folder, with_tokenizer):
    proxy = start_proxy(upstream=start_llamacpp(*shallow).url, tokenizer=str(smol_folder) if with_tokenizer else None)
    pairs = list(converse(proxy.http, "smol", 1, system_characters=400, chats=2, turns=3, answer_tokens=8))
    predicted, reported = zip(*pairs, strict=True)
    assert predicted == pytest.approx(reported, abs=0.05)
    assert max(reported) > 0.5


def test_a_prompt_past_ollamas_context(stack, start_proxy, smol_folder):
    server = stack.enter_context(engines.ollama(OLLAMA_CONTEXT_LENGTH=str(CONTEXT)))
    flagging, refusing = (
        start_proxy(upstream=server.url, tokenizer=str(smol_folder), tokens={"overflow": overflow})
        for overflow in ("flag", "refuse")
    )
    long = paragraph(random.Random(1), 2000)
    cut = flagging.chat(long, model="smol", max_tokens=1)
    assert cut.json()["usage"]["prompt_tokens"] <= CONTEXT
    assert cut.headers["x-warmfront-overflow"].endswith(f"limit={CONTEXT}")
    eventually(lambda: flagging.metric("overflows_total", action="flagged") == 1)

    refusal = refusing.chat(long, model="smol", max_tokens=1)
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (400, "context_length_exceeded")
    fitting = refusing.chat("Hello", model="smol", max_tokens=1)
    assert (fitting.status_code, fitting.headers.get("x-warmfront-overflow")) == (200, None)


async def test_real_engines_are_recognised(ollama, llamacpp, start_llamacpp):
    first, second, locked = [await probed(s) for s in (llamacpp, start_llamacpp(), start_llamacpp("--api-key", "k"))]
    assert (first.profile, first.model("any").revision) == (second.profile, second.model("any").revision)
    assert (first.profile.kind, first.model("any").context_length) == ("llamacpp", engines.CONTEXT_TOKENS)
    assert locked.profile.kind == "llamacpp"
    found = await probed(ollama)
    assert (found.profile.kind, found.profile.reports_cached_tokens) == ("ollama", False)
    assert found.model("smol").revision != found.model("smol-tools").revision
