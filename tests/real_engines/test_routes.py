"""Responses, Messages, text completions and embeddings on real engines."""

import asyncio
import math
from itertools import combinations

import httpx
import openai
import pytest

from tests.dialects.clients import COMPLETIONS, MESSAGES, RESPONSES, Clients, without

QUESTION = "What is the capital of France?"
BASE = {"model": "smol", "temperature": 0}
BODIES = {
    RESPONSES: BASE | {"instructions": "Be brief.", "input": QUESTION, "max_output_tokens": 4},
    MESSAGES: BASE | {"system": "Be brief.", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 4},
    COMPLETIONS: BASE | {"prompt": "The capital of France is", "max_tokens": 4},
}
DIFFER_BETWEEN_CALLS = ("id", "created", "created_at", "completed_at", "timings")


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("name", ["ollama", "llamacpp"])
def test_the_sdks_get_equal_results_direct_on_a_miss_and_on_a_hit(request, start_proxy, name, path):
    engine = request.getfixturevalue(name)
    proxy = start_proxy(upstream=engine.url)
    body, live = BODIES[path], "plain" if name == "llamacpp" else True
    with Clients(engine.url) as direct:
        direct.ask(path, body)  # from now on the engine reports the same count of cached tokens
        expected = {
            form: without(direct.ask(path, body, stream=form).answer, *DIFFER_BETWEEN_CALLS) for form in (False, live)
        }
    for first in (False, live):
        with Clients(proxy.url, key=f"tenant {first}") as clients:
            results = [clients.ask(path, body, stream=form) for form in (first, False, True)]
        assert [result.cache for result in results] == ["MISS", "HIT", "HIT"]
        assert [without(result.answer, *DIFFER_BETWEEN_CALLS) for result in results] == [expected[first]] * 3


RULES = "".join(
    f"Rule {number}: read a file before you change it, and keep each change small.\n" for number in range(40)
)
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}


def agent_request(path, turn):
    """A coding agent's request: a clock, long rules, a tool, and one more call and result on each turn."""
    system = f"Current time: 2026-03-01T10:{turn:02}:17Z\n\n{RULES}"
    history = [{"role": "user", "content": "Fix the bug."}]
    for call in map(str, range(turn)):
        if path == RESPONSES:
            history.append({"type": "function_call", "call_id": call, "name": "read", "arguments": '{"path":"a"}'})
            history.append({"type": "function_call_output", "call_id": call, "output": f"x = {call}"})
        else:
            use = {"type": "tool_use", "id": call, "name": "read", "input": {"path": "a"}}
            result = {"type": "tool_result", "tool_use_id": call, "content": f"x = {call}"}
            history += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    if path == RESPONSES:
        tools = [{"type": "function", "name": "read", "description": "Read a file", "parameters": SCHEMA}]
        return {"model": "smol", "instructions": system, "input": history, "tools": tools, "max_output_tokens": 1}
    tools = [{"name": "read", "description": "Read a file", "input_schema": SCHEMA}]
    blocks = [{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]
    return {"model": "smol", "system": blocks, "messages": history, "tools": tools, "max_tokens": 1}


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_llamacpp_keeps_an_agents_conversation_warm(llamacpp_tools, start_proxy, path):
    """Both APIs render to the same tokens, so the second test is spared the cold turns of the first."""
    proxy = start_proxy(upstream=llamacpp_tools.url, rewrite={"mode": "full"})
    shares = []
    with Clients(proxy.url) as clients:
        for turn in range(6):
            usage = clients.ask(path, agent_request(path, turn)).answer["usage"]
            if path == RESPONSES:
                shares.append(usage["input_tokens_details"]["cached_tokens"] / usage["input_tokens"])
            else:
                cached = usage["cache_read_input_tokens"]
                shares.append(cached / (cached + usage["input_tokens"]))
    assert min(shares[4:]) >= 0.9, shares


def assert_same_vectors(entries, direct):
    """Within the engine's variation between batches, which is far less than the distance between two texts."""
    apart = min(math.dist(a.embedding, b.embedding) for a, b in combinations(direct, 2))
    assert max(math.dist(a.embedding, b.embedding) for a, b in zip(entries, direct, strict=True)) < apart / 10


@pytest.fixture(params=["ollama", "llamacpp_embeddings"])
def embedding_engine(request, engine):
    """The real engine's own client. `engine` passes each call on to it, and so counts them."""
    real = request.getfixturevalue(request.param)
    with httpx.Client(base_url=real.url, timeout=100, trust_env=False) as http:

        async def script(call):
            response = await asyncio.to_thread(http.post, call.path, json=call.json)
            await call.respond(response.content, response.status_code)

        engine.script = script
        with openai.OpenAI(base_url=f"{real.url}/v1", api_key="key") as direct:
            yield direct


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_a_partly_known_batch_sends_only_its_new_inputs(embedding_engine, engine, proxy, encoding):
    texts = [f"room {number}" for number in range(20)]
    direct = embedding_engine.embeddings.create(model="minilm", input=texts, **encoding)
    known = proxy.sdk.embeddings.create(model="minilm", input=texts[2:], **encoding)
    partly = proxy.sdk.embeddings.create(model="minilm", input=texts, **encoding)
    assert [call.json["input"] for call in engine.calls] == [texts[2:], texts[:2]]
    assert [entry.index for entry in partly.data] == list(range(20))
    assert_same_vectors(partly.data, direct.data)
    assert [entry.embedding for entry in partly.data[2:]] == [entry.embedding for entry in known.data]
    assert partly.usage.prompt_tokens == direct.usage.prompt_tokens


async def test_64_concurrent_inputs_make_at_most_8_calls(embedding_engine, engine, proxy):
    texts = [f"room {number}" for number in range(64)]
    direct = embedding_engine.embeddings.create(model="minilm", input=texts)
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/v1", api_key="key", max_retries=0) as client:
        answers = await asyncio.gather(*(client.embeddings.create(model="minilm", input=text) for text in texts))
    assert len(engine.calls) <= 8
    assert_same_vectors([answer.data[0] for answer in answers], direct.data)
