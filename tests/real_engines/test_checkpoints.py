"""Each kind of model on real llama.cpp with its default slots, judged by the engine's own counts."""

import math
import random
import re
import time
from contextlib import ExitStack
from functools import cache

import httpx
import pytest

from proxy.ahead import reader
from proxy.commands.check import prefix_cache
from scripts.testbed import engines, standins
from testkit import prose
from testkit.commands import warmfront
from testkit.engine import PROBE_PATHS
from testkit.proxy import Proxy, content_of, in_thread
from testkit.serving import eventually

ADMIN = {"authorization": "Bearer admin"}
WORDS = [" sea", " sky", " sun", " land", " rock", " wind"]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "description": "Where the file is."}}}


@pytest.fixture(scope="module")
def standin(smol_folder):
    with ExitStack() as stack:
        yield cache(lambda kind: stack.enter_context(engines.llamacpp_standin(kind)))


@pytest.fixture(autouse=True)
def _one_call_for_each_pause(monkeypatch):
    monkeypatch.setattr(reader, "LEAST_STEP", 4096)


def text(seed, characters):
    rng = random.Random(seed)
    return "\n".join(prose.paragraph(rng, 200) for _ in range(characters // 200))


def tokens_read(server):
    metrics = httpx.get(f"{server.url}/metrics", trust_env=False).text
    return float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", metrics, re.MULTILINE)[1])


def writing(word, tokens):
    """The fields that make a stand-in repeat a word."""
    return {"model": "m", "max_tokens": tokens, "logit_bias": [[word, 100]], "temperature": 1}


@pytest.mark.parametrize("kind", standins.ARCHITECTURES)
def test_a_sliding_window_and_the_next_conversation_wait_only_for_what_is_new(standin, start_proxy, kind):
    server = standin(kind)
    proxy = start_proxy(upstream=server.url, ahead="auto", admin_token="admin")
    system, history = [{"role": "system", "content": text(kind, 8000)}], []

    def waited_for(messages, word):
        response = proxy.chat(messages=messages, **writing(word, 20))
        history.extend([messages[-1], {"role": "assistant", "content": content_of(response)}])
        return response.json()["timings"]["prompt_n"]

    for turn in range(4):
        waited_for([*system, *history[-4:], {"role": "user", "content": text(turn, 3000)}], WORDS[turn])
    eventually(lambda: proxy.metric("ahead_tokens_total") - proxy.metric("ahead_used_tokens_total") > 1200, 30)
    assert waited_for([*system, *history[-4:], {"role": "user", "content": "And then?"}], WORDS[4]) < 30
    assert waited_for([*system, {"role": "user", "content": "Something else."}], WORDS[5]) < 30
    shorter = {"role": "system", "content": system[0]["content"][:3500]}
    assert waited_for([shorter, {"role": "user", "content": "And now?"}], WORDS[0]) < 100

    stats = proxy.http.get("/admin/stats", headers=ADMIN).json()
    [traits] = stats["traits"]
    assert (traits["template_from"], traits["template"]["tools"]) == ("engine", "first")
    assert traits["resumes"] == ("anywhere" if kind == "dense" else "checkpoints")
    assert 1000 < proxy.metric("ahead_used_tokens_total") <= proxy.metric("ahead_tokens_total")
    assert proxy.metric("degraded_total") == 0


def chat_request(system, said):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": said}]
    tool = {"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": SCHEMA}}
    return "/v1/chat/completions", {"messages": messages, "tools": [tool], "max_tokens": 2}


def messages_request(system, said):
    blocks = [{"type": "text", "text": part} for part in ("You are an agent.", system)]
    messages = [{"role": "user", "content": [{"type": "text", "text": said}]}]
    tool = {"name": "read", "description": "Reads.", "input_schema": SCHEMA}
    return "/v1/messages", {"system": blocks, "messages": messages, "tools": [tool], "max_tokens": 2}


def responses_request(system, said):
    tool = {"type": "function", "name": "read", "description": "Reads.", "parameters": SCHEMA}
    return "/v1/responses", {"instructions": system, "input": said, "tools": [tool], "max_output_tokens": 2}


@pytest.mark.parametrize("request_of", [chat_request, messages_request, responses_request])
def test_a_batch_without_pauses_reads_its_fixed_prefix_once(standin, start_proxy, request_of):
    server = standin("recurrent")
    proxy, read = start_proxy(upstream=server.url, ahead="auto"), []
    for item in range(5):
        path, body = request_of(text(request_of.__name__, 5000), f"Item {item}: {text(item, 3000)}")
        before = tokens_read(server)
        assert proxy.http.post(path, json={"model": "m", "temperature": 0, **body}).status_code == 200
        read.append(tokens_read(server) - before)
    assert read[0] > 1700
    assert max(read[1:]) < 0.45 * read[0]  # directly, each reads all
    assert proxy.metric("checkpoints_total") <= 4
    assert proxy.metric("degraded_total") == 0
    eventually(lambda: proxy.metric("effect_tokens_total", effect="saved") > 2 * (read[0] - read[-1]))
    assert proxy.metric("effect_tokens_total", effect="saved") < 1.1 * sum(read[0] - one for one in read) + 300


def run_of_tool_calls(proxy, seed):
    """Returns the next request's messages."""
    messages = [{"role": "system", "content": text(seed, 1000)}, {"role": "user", "content": "Read the files."}]
    for step in range(3):
        call = {"id": str(step), "type": "function", "function": {"name": "read", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": "", "reasoning_content": "Go on.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": str(step), "content": text(step, 600)})
    answer = content_of(proxy.chat(messages=messages, **writing(" sea", 5)))
    return [*messages, {"role": "assistant", "content": answer}, {"role": "user", "content": "Thank you."}]


def test_a_run_of_tool_calls_that_the_template_strips_is_read_in_the_pause(standin, start_proxy):
    proxy = start_proxy(upstream=standin("recurrent").url, ahead="auto")
    messages = run_of_tool_calls(proxy, "run")
    eventually(lambda: proxy.metric("ahead_tokens_total") > 350, 30)
    assert proxy.chat(messages=messages, **writing(" sky", 2)).json()["timings"]["prompt_n"] < 30


def test_nothing_is_read_from_a_rendering_that_a_gateway_has_made_false(standin, engine, start_proxy):
    async def edit_and_forward(call):
        body = call.body
        if call.path == "/v1/chat/completions":
            body = body.replace(b'"reasoning_content"', b'"unread"').replace(b'"read"', b'"read_a_whole_file"')
        async with httpx.AsyncClient(base_url=url, trust_env=False) as client:
            response = await client.request(call.method, call.path, content=body)
        await call.respond(response.content, response.status_code)

    url = standin("recurrent").url
    engine.script = engine.renderer = edit_and_forward
    engine.pages = dict.fromkeys(PROBE_PATHS, edit_and_forward)
    messages = run_of_tool_calls(proxy := start_proxy(ahead="auto"), "gateway")
    eventually(lambda: [call.path for call in engine.calls].count("/tokenize") == 2)
    time.sleep(0.5)  # in which a call would start
    assert proxy.chat(messages=messages, **writing(" sky", 2)).json()["timings"]["prompt_n"] < 30
    assert proxy.metric("ahead_tokens_total") == 0


def test_a_conversation_outlasts_a_request_for_its_title(standin, start_proxy):
    proxy = start_proxy(upstream=standin("window").url, ahead="auto")
    messages = [{"role": "system", "content": text("title", 6000)}, {"role": "user", "content": "Hello."}]
    answer = content_of(proxy.chat(messages=messages, **writing(" sea", 2)))
    proxy.chat(f"Find a title. {text('for a title', 600)}", **writing(" sky", 2))
    messages += [{"role": "assistant", "content": answer}, {"role": "user", "content": "Go on."}]
    assert proxy.chat(messages=messages, **writing(" sun", 2)).json()["timings"]["prompt_n"] < 30  # directly, all


@pytest.mark.parametrize("kind", ["dense", "recurrent"])
def test_simultaneous_requests_read_their_cold_prefix_once(standin, start_proxy, threads, kind):
    server = standin(kind)
    proxy, before = start_proxy(upstream=server.url, ahead="auto"), tokens_read(server)

    def ask(number):
        messages = [{"role": "system", "content": text("cold", 16_000)}, {"role": "user", "content": f"{number}?"}]
        return content_of(proxy.chat(messages=messages, stream=True, **writing(" sea", 4)))

    # Few enough that their answers take far less time than the prefix. A longer queue is rightly given another slot.
    assert list(threads.map(ask, range(3))) == ["sea sea sea sea"] * 3
    assert 3000 < tokens_read(server) - before < 5000  # directly, each reads it in a slot of its own
    assert proxy.metric("prefix_waits_total") >= 1


@pytest.mark.parametrize("kind", standins.ARCHITECTURES)
def test_check_says_from_where_the_model_resumes(standin, kind, monkeypatch):
    monkeypatch.setattr(prefix_cache, "LEAST_DEPTH", 2000)  # beyond the window, however slow the machine is
    words = "at any token" if kind == "dense" else "only from a checkpoint"
    result = warmfront("check", "--upstream", standin(kind).url, "--port", 0)
    assert f"The model resumes a cached prompt {words}" in result.output
    assert "FAIL" not in result.output


def read_for(server, proxy, system, *turns, key="one"):
    """The tokens that the engine reads between a request and its answer, with Warmfront's own calls."""
    messages = [{"role": "assistant" if at % 2 else "user", "content": said} for at, said in enumerate(turns)]
    before = tokens_read(server)
    messages, headers = [{"role": "system", "content": system}, *messages], {"authorization": f"Bearer {key}"}
    proxy.chat(messages=messages, headers=headers, **writing(" sea", 2)).raise_for_status()
    return tokens_read(server) - before


def test_no_checkpoint_cuts_a_prompt_short_that_was_sent_before_a_restart(standin, tmp_path):
    server, system = standin("dense"), text("before a restart", 24_000)
    for said, most in ("Hello.", math.inf), ("Something else.", 30):
        with in_thread(upstream=server.url, ahead="auto", state_dir=tmp_path) as proxy:
            assert read_for(server, proxy, system, said, key=said) < most


def test_no_checkpoint_cuts_a_conversation_short_that_began_without_warmfront(standin, start_proxy):
    server, system, openings = standin("dense"), text("direct", 3000), [text(name, 8000) for name in ("A", "B")]
    for said in openings:
        read_for(server, Proxy(server.port), system, said)
    proxy = start_proxy(upstream=server.url, ahead="auto")
    assert max(read_for(server, proxy, system, said, "Hi.", "Go on.") for said in openings) < 30


def test_an_application_that_makes_up_its_history_gets_checkpoints(standin, start_proxy):
    server, system = standin("recurrent"), text("made up", 8000)
    proxy = start_proxy(upstream=server.url, ahead="auto")
    read = [read_for(server, proxy, system, text(file, 4000), "Ok.", f"Edit file {file}.") for file in range(4)]
    assert read[-1] < 0.4 * read[0]  # directly, each reads all


def test_no_checkpoint_takes_the_slot_of_a_chat_that_its_request_would_leave_alone(standin, start_proxy):
    server, start, said = standin("dense"), text("preamble", 2400), text("chat", 1600)
    proxy = start_proxy(upstream=server.url, ahead="auto")
    read_for(server, proxy, start, said)
    read_for(server, proxy, f"{start}\n{text('another application', 26_000)}", "Hello.")
    assert read_for(server, proxy, start, said, "Hi.", "Go on.") < 30


def test_no_checkpoint_cuts_a_prompt_short_that_the_engine_has_parked_unexpectedly(standin, start_proxy):
    """The two share most of their bytes, but less than half of their tokens, which is what llama.cpp goes by."""
    server = standin("dense")
    proxy, start = start_proxy(upstream=server.url, ahead="auto"), text("parked", 22_000)
    one, other = (f"{start}\n{digits(name)}\n{text(name, 12_000)}" for name in ("one", "other"))
    assert min(read_for(server, proxy, system, "Hello.") for system in (one, other)) > 3000
    assert read_for(server, proxy, one, "Something else.") < 30


def digits(seed):
    rng = random.Random(seed)
    return "\n".join(str(rng.getrandbits(128)) for _ in range(130))
