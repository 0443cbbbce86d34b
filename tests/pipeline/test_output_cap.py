"""`max_output_tokens` of a model and of a tenant."""

import json

import pytest
from pydantic import ValidationError

from proxy import Settings
from proxy.commands.explain.dry_run import setup_of
from proxy.commands.explain.templates import Template
from proxy.dialects.registry import CHAT, COMPLETIONS, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES
from proxy.prompt.parts import Scope
from proxy.prompt.template import TemplateShape
from testkit import ollama
from testkit.engine import USAGE, completion
from testkit.serving import eventually
from tests.ahead.engine import Model

HEADER = "x-warmfront-output-cap"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("dialect", "sent", "changes"),
    [
        (CHAT, {}, {"max_tokens": 50}),
        (CHAT, {"max_tokens": 50}, {}),
        *((CHAT, {"max_tokens": limit}, {"max_tokens": 50}) for limit in (51, -1, None, "many", "nan", [], 10**400)),
        (CHAT, {"max_tokens": 0}, {}),
        (CHAT, {"max_completion_tokens": 0}, {"max_tokens": 0}),
        *((CHAT, {"max_tokens": sent}, {"max_tokens": limit}) for sent, limit in ((0.5, 0), ("9", 9), (True, 1))),
        (CHAT, {"max_completion_tokens": 900}, {"max_completion_tokens": 50, "max_tokens": 50}),
        (CHAT, {"max_completion_tokens": 20}, {"max_tokens": 20}),
        (CHAT, {"max_tokens": 20, "n_predict": -1, "MAX_TOKENS": 90}, {"n_predict": 50, "MAX_TOKENS": 50}),
        (COMPLETIONS, {"max_tokens": 900, "min_tokens": 100}, {"max_tokens": 50, "min_tokens": 50}),
        (RESPONSES, {}, {"max_output_tokens": 50}),
        (RESPONSES, {"max_output_tokens": 20}, {}),
        (MESSAGES, {"max_tokens": 32000}, {"max_tokens": 50}),
        (OLLAMA_CHAT, {"messages": HELLO}, {"options": {"num_predict": 50}}),
        (OLLAMA_CHAT, {"messages": HELLO, "options": {"num_predict": 20.0}}, {}),
        (OLLAMA_CHAT, {"Messages": HELLO, "Options": {"num_predict": 90}}, {"Options": {"num_predict": 50}}),
        (OLLAMA_CHAT, {"messages": HELLO, "options": {"num_predict": 0}}, {"options": {"num_predict": 50}}),
        (OLLAMA_CHAT, {"keep_alive": 0}, {}),
        (OLLAMA_GENERATE, {"prompt": ""}, {}),
        (OLLAMA_GENERATE, {"prompt": None}, {"options": {"num_predict": 50}}),
        (
            OLLAMA_GENERATE,
            {"prompt": "Hi", "options": {"seed": 1, "num_predict": -1}},
            {"options": {"seed": 1, "num_predict": 50}},
        ),
    ],
)
def test_every_limit_that_an_engine_may_read_is_lowered_to_the_cap(dialect, sent, changes):
    assert dialect.cap_output(sent, 50) == changes


@pytest.mark.parametrize(
    ("cap", "thinking"),
    [
        (9000, {"type": "enabled", "budget_tokens": 8000}),
        (8000, {"type": "enabled", "budget_tokens": 4000}),
        (1025, {"type": "enabled", "budget_tokens": 1024}),
        (1024, {"type": "adaptive"}),
    ],
)
def test_a_budget_for_thinking_stays_below_the_cap_and_valid(cap, thinking):
    sent = {"max_tokens": 32000, "thinking": {"type": "enabled", "budget_tokens": 8000}}

    assert sent | MESSAGES.cap_output(sent, cap) == {"max_tokens": cap, "thinking": thinking}


def test_the_lower_cap_of_model_and_tenant_holds_and_the_client_is_told(start_proxy, start_engine):
    engine = start_engine(models=["m", "free"])
    tenants = {"low": {"keys": ["low"], "max_output_tokens": 3}, "any": {"keys": ["any"]}}
    proxy = start_proxy(upstream=engine.url, tenants=tenants, models={"m": {"max_output_tokens": 50}})
    for key, fields, forwarded, told in [
        ("low", {}, 3, "3"),
        ("low", {"model": "free"}, 3, "3"),
        ("any", {"max_tokens": 900}, 50, "50"),
        ("any", {"max_tokens": 20}, 20, None),
        ("any", {"model": "free"}, None, None),
    ]:
        response = proxy.chat(headers={"x-api-key": key}, **fields)
        assert (engine.calls[-1].json.get("max_tokens"), response.headers.get(HEADER)) == (forwarded, told)
    eventually(lambda: proxy.metric("requests_total") == 5)
    assert proxy.metric("capped_answers_total") == 2  # every answer has three tokens


@pytest.mark.parametrize(("kind", "forwarded"), [("llamacpp", 0), ("vllm", 0), ("generic", 0), ("ollama", 50)])
def test_a_limit_of_0_stays_unless_the_engine_reads_it_as_no_limit(start_proxy, engine, kind, forwarded):
    Model(engine, kind)
    response = start_proxy(models={"m": {"max_output_tokens": 50}}).chat(max_tokens=0)
    assert (engine.calls[-1].json["max_tokens"], HEADER in response.headers) == (forwarded, forwarded > 0)


def test_a_capped_answer_is_a_hit_only_under_the_same_cap(start_proxy, engine, redis_server):
    engine.script = lambda call: call.respond(completion("one two three", "length", usage=USAGE))
    shared = {"redis": redis_server.url, "timeouts": {"redis": 10}}
    capped, free = start_proxy(models={"m": {"max_output_tokens": 3}}, **shared), start_proxy(**shared)
    capped.chat()
    eventually(lambda: redis_server.keys("completion"))
    for hit in (capped.chat(), capped.chat()):  # the second is not parsed
        assert (hit.headers["x-cache"], hit.headers[HEADER]) == ("HIT", "3")
        assert hit.json()["choices"][0]["finish_reason"] == "length"
    assert free.chat().headers["x-cache"] == "MISS"


def test_the_cap_holds_on_ollamas_api_and_for_a_body_that_is_only_passed_on(start_proxy, start_engine):
    engine = start_engine(models=["m:latest"])
    engine.pages["/api/version"] = {"version": "0.34.0"}
    engine.pages["/api/tags"] = {"models": [{"name": "m:latest", "model": "m:latest"}]}
    engine.pages["/api/ps"] = {"models": []}
    engine.script = ollama.reply
    proxy = start_proxy(upstream=engine.url, models={"m:latest": {"max_output_tokens": 50}})
    assert proxy.http.post("/api/chat", json=ollama.chat_body()).headers[HEADER] == "50"
    assert engine.calls[-1].json["options"] == {"temperature": 0, "num_predict": 50}
    proxy.http.post("/api/generate", content='{"model": "m", "prompt": "Hi", "prompt": null}')
    assert engine.calls[-1].json["options"] == {"num_predict": 50}
    half_an_emoji = json.dumps({"model": "m", "messages": [{"role": "user", "content": "\ud83d"}]})
    assert proxy.http.post("/v1/chat/completions", content=half_an_emoji).headers[HEADER] == "50"
    assert engine.calls[-1].json["max_tokens"] == 50


@pytest.mark.parametrize("name", ["smol", "SMOL", "Smol:Latest"])
def test_a_models_settings_hold_however_its_name_is_spelled(start_proxy, engine, name):
    models = {"smol:latest": {"max_output_tokens": 50, "rewrite": "off", "places": ["system-end"]}}
    assert start_proxy(models=models).chat(model=name).headers.get(HEADER) == "50"
    options = setup_of(Scope("", name), Settings(models=models), None, Template(TemplateShape(), "")).options
    assert (options.mode, list(options.places)) == ("off", ["system-end"])


def test_a_cap_must_be_positive():
    with pytest.raises(ValidationError, match="max_output_tokens"):
        Settings(models={"m": {"max_output_tokens": 0}})
