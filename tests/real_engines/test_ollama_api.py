"""Ollama's own API on real Ollama, with its Python client and its command."""

import os
import subprocess

import httpx
import pytest
from ollama import Client

from scripts.testbed import programs
from testkit.serving import eventually

QUESTION = "What is the capital of France?"
OPTIONS = {"temperature": 0, "num_predict": 4, "num_thread": 1}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "get_weather", "description": "Weather for a city", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]


def weather_in(city):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "get_weather", "arguments": {"city": city}}}]}
    ending = [{"role": "tool", "content": "sunny"}, {"role": "assistant", "content": "Sunny."}]
    return [{"role": "user", "content": f"Weather in {city}?"}, call, *ending]


def capital_of(country, city):
    answer = {"role": "assistant", "thinking": f"It is {city}.", "content": f"{city}."}
    return [{"role": "user", "content": f"Capital of {country}?"}, answer]


# So small a model calls a tool, or thinks, only after examples.
CALLS = [*weather_in("Oslo"), *weather_in("Rome"), *weather_in("Lima"), weather_in("Paris")[0]]
THOUGHTS = [*capital_of("Italy", "Rome"), *capital_of("Peru", "Lima"), capital_of("France", "Paris")[0]]
CHAT = {"model": "smol", "messages": [{"role": "user", "content": QUESTION}], "options": OPTIONS}
TAUGHT = {"model": "smol-tools", "options": OPTIONS | {"num_predict": 48}}
REQUESTS = {
    "chat": ("chat", CHAT | {"logprobs": True}),
    "generate": ("generate", {"model": "smol", "system": "Be brief.", "prompt": QUESTION, "options": OPTIONS}),
    "tools": (
        "chat",
        TAUGHT | {"messages": [{"role": "system", "content": "Always call the tool."}, *CALLS], "tools": TOOLS},
    ),
    "thinking": ("chat", TAUGHT | {"messages": THOUGHTS, "think": True}),
}
TIMES = {"created_at", "total_duration", "load_duration", "prompt_eval_duration", "eval_duration"}


@pytest.fixture
def proxy(ollama, start_proxy):
    return start_proxy(upstream=ollama.url)


def ask(url, method, request, *, stream, key="key"):
    """The answer as one object without its times, and its `X-Cache`."""
    seen = []
    client = Client(url, headers={"authorization": key}, event_hooks={"response": [seen.append]})
    result = getattr(client, method)(**request, stream=stream)
    parts = [part.model_dump(exclude=TIMES, exclude_none=True) for part in (result if stream else [result])]
    answer = parts[-1] | {"logprobs": [entry["token"] for part in parts for entry in part.get("logprobs", ())]}
    if method == "generate":
        answer["response"] = "".join(part["response"] for part in parts)
    else:
        messages = [part["message"] for part in parts]
        calls = [call for message in messages for call in message.get("tool_calls", ())]
        texts = {name: "".join(message.get(name, "") for message in messages) for name in ("content", "thinking")}
        answer["message"] = texts | {"tool_calls": calls}
    return answer, seen[0].headers.get("x-cache")


@pytest.mark.parametrize("name", REQUESTS)
def test_the_client_gets_equal_objects_direct_on_a_miss_and_on_a_hit(ollama, proxy, name):
    method, request = REQUESTS[name]

    def is_unloaded():
        listed = httpx.get(f"{ollama.url}/api/ps", trust_env=False)  # it answers 500 in the midst of unloading
        return listed.is_success and f"{request['model']}:latest" not in listed.text

    def unload():
        """Ollama's greedy answer depends on how much of the prompt it had cached, so each starts from nothing."""
        Client(ollama.url).generate(model=request["model"], keep_alive=0)
        eventually(is_unloaded)

    unload()
    direct, _ = ask(ollama.url, method, request, stream=False)
    for first in (False, True):
        unload()
        results = [ask(proxy.url, method, request, stream=form, key=str(first)) for form in (first, False, True)]
        assert results == [(direct, "MISS"), (direct, "HIT"), (direct, "HIT")]
    if name == "tools":
        assert direct["message"]["tool_calls"] == weather_in("Paris")[1]["tool_calls"]
    if name == "thinking":
        assert "Paris" in direct["message"]["thinking"]


def test_an_answer_to_a_chat_that_ollama_cut_is_not_stored(ollama, start_proxy):
    direct = Client(ollama.url)
    direct.chat(**CHAT | {"options": OPTIONS | {"num_ctx": 2048}})
    direct.chat(**CHAT | {"model": "smol-tools"})  # loads the weights again, under its own name
    assert "smol:latest" not in [model.name for model in direct.ps().models]
    proxy = start_proxy(upstream=ollama.url)
    dropped = [{"role": "user", "content": "word " * 5000}, {"role": "assistant", "content": "Yes."}]
    body = CHAT | {"messages": dropped + CHAT["messages"], "stream": False}
    responses = [proxy.http.post("/api/chat", json=body) for _ in range(2)]
    assert [response.headers["x-cache"] for response in responses] == ["MISS", "MISS"]
    assert responses[1].json()["prompt_eval_count"] < 100
    assert "limit=4096" in responses[1].headers["x-warmfront-overflow"]


def test_embeddings_are_equal_direct_and_from_the_cache(ollama, proxy):
    direct, through = Client(ollama.url), Client(proxy.url)
    through.embed("minilm", "one room")
    mixed = through.embed("minilm", ["two rooms", "one room"])
    expected = direct.embed("minilm", ["two rooms", "one room"])
    assert mixed.embeddings == [pytest.approx(vector, abs=1e-3) for vector in expected.embeddings]
    assert mixed.prompt_eval_count == expected.prompt_eval_count
    assert [through.embeddings("minilm", "room") for _ in range(2)] == [direct.embeddings("minilm", "room")] * 2
    assert proxy.metric("requests_total", route="ollama_embed", cache="hit") == 1


def test_the_ollama_command_lists_and_runs(ollama, proxy, tmp_path):
    def command(url, *arguments):
        env = os.environ | {"OLLAMA_HOST": url, "HOME": str(tmp_path)}
        run = [programs.ensure("ollama"), *arguments]
        return subprocess.run(run, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True).stdout

    assert command(proxy.url, "run", "smol", QUESTION, "--format", '{"const": "Paris"}').strip() == '"Paris"'
    assert "minilm:latest" in command(proxy.url, "list")
    assert httpx.get(proxy.url).text == "Ollama is running"
