"""Ids and padding, through the proxy to an engine that poses as vLLM or SGLang."""

import asyncio
import json

import pytest
import tokenizers

from proxy.prompt.prefixes import common_length
from proxy.tokens.ids import pack
from testkit.proxy import content_of
from tests.tokens import models

IMAGE = [{"type": "text", "text": "a"}, {"type": "image_url", "image_url": {"url": "data:,"}}]


class Tokenizing:
    """The script of an engine with a tokenizer and a ChatML template of its own."""

    def __init__(self, engine, folder):
        self.engine = engine
        self.compiled = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json").compile()
        engine.script = self.script

    def ids(self, request):
        turns = [f"<|im_start|>{turn['role']}\n{turn['content']}<|im_end|>\n" for turn in request.get("messages", [])]
        return self.compiled.encode(request.get("prompt") or "".join(turns) + "<|im_start|>assistant\n").ids

    async def script(self, call):
        await (call.respond({"tokens": self.ids(call.json)}) if call.path == "/tokenize" else call.reply())

    @property
    def sent(self):
        return [call.json for call in self.engine.calls if call.path != "/tokenize"]

    @property
    def checks(self):
        return [call for call in self.engine.calls if call.path == "/tokenize"]

    @property
    def with_ids(self):
        return ["kv_transfer_params" in request for request in self.sent]


@pytest.fixture
def vllm(engine, folder):
    models.pose_as_vllm(engine)
    return Tokenizing(engine, folder)


@pytest.fixture
def start(start_proxy, vllm, folder):
    return lambda tokenizer=folder, **tokens: start_proxy(tokenizer=tokenizer, cache="off", tokens=tokens)


def chat(system, *turns):
    roles = ["system", *["user", "assistant"] * len(turns)]
    return [{"role": role, "content": text} for role, text in zip(roles, [system, *turns], strict=False)]


def test_nothing_is_added_unless_it_is_turned_on(start, vllm):
    start().chat(messages=chat("Be kind.", "Hello"))
    assert vllm.sent == [{"model": "m", "temperature": 0, "messages": chat("Be kind.", "Hello")}]
    assert not vllm.checks


def test_ids_are_checked_at_first_and_then_sent_unchecked(start, vllm):
    proxy = start(send_ids=True)
    responses = [proxy.chat(f"Hello {number}", headers={"authorization": "Bearer k"}) for number in range(8)]
    assert [sent["kv_transfer_params"] for sent in vllm.sent] == [{"prompt_token_ids": vllm.ids(s)} for s in vllm.sent]
    assert [check.headers["authorization"] for check in vllm.checks] == ["Bearer k"] * 4
    assert {response.headers["x-warmfront-rewrite"] for response in responses} == {"none"}
    assert proxy.metric("token_id_requests_total") == 8


def test_sglang_takes_them_in_its_own_field(start, vllm, engine):
    models.pose_as_sglang(engine)
    start(send_ids=True).chat()
    assert vllm.sent[0]["input_ids"] == vllm.ids(vllm.sent[0])


def test_a_raw_prompt_becomes_its_ids(start, vllm):
    start(send_ids=True).http.post("/v1/completions", json={"model": "m", "prompt": "the one"})
    assert vllm.sent[0]["prompt"] == vllm.ids({"prompt": "the one"})


def test_an_engine_that_takes_no_ids_gets_none(start, vllm, engine):
    models.pose_as_ollama(engine, context=4096)
    start(send_ids=True).chat()
    assert (vllm.with_ids, vllm.checks) == ([False], [])


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": IMAGE}]},
        {"documents": [{"text": "a"}]},
        {"truncate_prompt_tokens": 5},
        {"tool_choice": "none"},
        {"a_future_field": 1},
        {"prompt": "of another route"},
        {"headers": {"x-warmfront-rewrite": "off"}},
    ],
)
def test_requests_that_go_as_text(start, vllm, fields):
    proxy = start(send_ids=True)
    proxy.chat()
    proxy.chat(**fields)
    proxy.chat()
    assert vllm.with_ids == [True, False, True]


@pytest.mark.parametrize(("arguments", "sent"), [('{"a": 1}', True), ("", True), ('{"a": ', False), ("[1]", False)])
def test_call_arguments_that_engines_read_differently_go_as_text(start, vllm, tmp_path, arguments, sent):
    def history(arguments):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "Done"}]

    template = models.CHATML.replace("<tool_call>{{ call.function | tojson }}", "")
    proxy = start(models.save(tmp_path, models.byte_level(), chat_template=template), send_ids=True)
    for earlier in ["{}"] * 3 + [arguments]:
        proxy.chat(messages=history(earlier))
    assert vllm.with_ids == [True] * 3 + [sent]


def test_a_wrong_tokenizer_falls_back_with_one_warning(start, vllm, tmp_path, caplog):
    proxy = start(models.save(tmp_path, models.byte_level(merges=3)), send_ids=True)
    assert [proxy.chat("the other one").status_code for _ in range(4)] == [200] * 4
    assert vllm.with_ids == [False] * 4
    assert proxy.metric("degraded_total", mode="token_ids") == 1
    assert caplog.text.count("tokenizes differently") == 1


@pytest.mark.parametrize("engine_rebuilds", [True, False])
def test_a_tokenizer_that_transformers_5_rebuilds(start, vllm, tmp_path, engine_rebuilds):
    specification, config = models.byte_level()
    steps = [{"type": "Digits", "individual_digits": True}, specification["pre_tokenizer"]]
    in_file = {**specification, "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
    engines = {**specification, "normalizer": None} if engine_rebuilds else in_file
    vllm.compiled = tokenizers.Tokenizer.from_str(json.dumps(engines)).compile()
    start(models.save(tmp_path, (in_file, config), tokenizer_class="GPT2Tokenizer"), send_ids=True).chat("the  12")
    assert vllm.sent[0]["kv_transfer_params"]["prompt_token_ids"] == vllm.ids(vllm.sent[0])


def test_a_template_that_differs_only_for_tools_is_caught_at_the_first_tool(start, vllm):
    proxy = start(send_ids=True)
    for _ in range(5):
        proxy.chat()
    proxy.chat(tools=[{"type": "function", "function": {"name": "f"}}])
    proxy.chat()
    assert vllm.with_ids == [True] * 5 + [False] * 2


def test_a_later_check_catches_an_engine_that_changed(start, vllm, monkeypatch):
    monkeypatch.setattr("proxy.tokens.sender.CHECK_EVERY", 2)
    proxy = start(send_ids=True)
    for _ in range(3):
        proxy.chat()
    vllm.ids = lambda request: [1]
    for _ in range(3):
        proxy.chat()
    assert vllm.with_ids == [True] * 4 + [False] * 2


@pytest.mark.parametrize(
    ("fault", "mode"),
    [
        (lambda call: call.respond({}, 404), "token_id_check"),
        (lambda call: call.respond({"tokens": ["a"]}), "token_id_check"),
        (lambda call: asyncio.Event().wait(), "tokenizer"),
    ],
)
def test_an_engine_that_cannot_be_checked_gets_text(start, vllm, engine, monkeypatch, fault, mode):
    monkeypatch.setattr("proxy.tokens.service.WAIT_SECONDS", 0.2 if mode == "tokenizer" else 30)
    engine.script = lambda call: fault(call) if call.path == "/tokenize" else call.reply()
    proxy = start(send_ids=True)
    assert [proxy.chat().status_code for _ in range(3)] == [200] * 3
    assert vllm.with_ids == [False] * 3
    assert len(vllm.checks) <= 1  # on a busy machine, the wait can end before the check has arrived
    assert proxy.metric("degraded_total", mode=mode) == 1


def test_an_engine_that_refuses_ids_gets_text_from_then_on(start, vllm, engine):
    engine.script = lambda call: call.respond({}, 400) if "kv_transfer_params" in call.json else vllm.script(call)
    proxy = start(send_ids=True)
    assert all(content_of(proxy.chat()).startswith("reply") for _ in range(2))
    assert vllm.with_ids == [True, False, False]


@pytest.mark.parametrize("words", [1, 9, 14])
def test_padding_ends_the_shared_prefix_with_a_block_in_every_turn(start, vllm, words):
    proxy, system = start(pad=True, send_ids=True), "Say" + " hello" * words
    chats = [chat(system, "One"), chat(system, "Two"), chat(system, "One", "Yes", "More")]
    assert [proxy.chat(messages=messages).headers["x-warmfront-rewrite"] for messages in chats] == ["pad"] * 3
    [padded] = {request["messages"][0]["content"] for request in vllm.sent}
    assert padded.rstrip(" .") == system
    one, two, _ = (request["kv_transfer_params"]["prompt_token_ids"] for request in vllm.sent)
    assert one == vllm.ids(vllm.sent[0])
    assert common_length(pack(one), pack(two)) // 4 % 16 == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": chat("Be kind.", "Hello"), "headers": {"x-warmfront-rewrite": "off"}},
        {"messages": chat("Be kind.", "Hello"), "max_tokens": 4000},
        {"messages": chat("Be kind.", IMAGE)},
        {"messages": [{"role": "user", "content": "No system text"}]},
    ],
)
def test_requests_that_are_not_padded(start, vllm, fields):
    start(pad=True, block_size=128).chat(**fields)
    assert vllm.sent[0]["messages"] == fields["messages"]


def test_a_padded_request_that_is_refused_goes_again_without(start, vllm, engine):
    engine.script = lambda call: call.respond({}, 400) if b" . ." in call.body else call.reply()
    proxy = start(pad=True, block_size=128)
    assert proxy.chat(messages=chat("Be kind.", "Hello")).headers["x-warmfront-rewrite"] == "none"
    assert proxy.metric("degraded_total", mode="padding") == 1


def test_sglang_gets_text_if_its_tokenize_route_would_read_a_field_that_its_chat_route_ignores(start, vllm, engine):
    models.pose_as_sglang(engine)
    proxy = start(send_ids=True)
    proxy.chat(add_generation_prompt=False)
    proxy.chat()
    assert ["input_ids" in request for request in vllm.sent] == [False, True]
