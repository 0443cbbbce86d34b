"""`warmfront bench` against a scripted engine with a prefix cache."""

import asyncio
import json
import multiprocessing
import re
from xml.etree import ElementTree

import pytest

from proxy.commands.bench.workloads import handbook
from scripts.testbed.servers import free_port
from testkit.caching_engine import CachingScript, prompt_of
from testkit.commands import warmfront
from testkit.ollama import reply, scripted_ollama
from tests.tokens.models import pose_as_ollama

MARK = re.compile(r"Run \d{8}\.")
SMALL = ("--requests", 10, "--prompt-tokens", 600)


def measured(engine, *flags, **options):
    result = warmfront("bench", "--upstream", engine.url, "--json", *flags, **options)
    assert result.exit_code == 0, result.output
    return {workload["name"]: workload for workload in json.loads(result.stdout)["workloads"]}


def write_log(folder, requests):
    (folder / "log.jsonl").write_text("".join(json.dumps(request) + "\n" for request in requests))
    return folder / "log.jsonl"


def logged(number, **fields):
    messages = [{"role": "system", "content": handbook(1500)}, {"role": "user", "content": f"Question {number}"}]
    return {"model": "gpt-4o", "messages": messages, **fields}


def test_the_usual_workloads_show_a_gain_hits_and_no_gain(engine):
    # Learning runs in the background of another process, which has no clock to inject. Prefill gives it time.
    engine.script = CachingScript(on_cold=lambda: asyncio.sleep(0.1))

    clock, repeats, ordered = measured(engine, *SMALL).values()

    assert clock["direct"]["prefix_reuse"] < 0.1
    last = clock["warmfront"]["samples"][-1]
    assert last["rewritten"]
    assert last["cached_tokens"] > 0.9 * last["prompt_tokens"]
    unread = sum(sample["prompt_tokens"] - sample["cached_tokens"] for sample in clock["warmfront"]["samples"])
    assert clock["warmfront"]["prefill_tokens"] == unread < clock["direct"]["prefill_tokens"]
    assert [workload["warmfront"]["hits"] for workload in (clock, repeats, ordered)] == [0, 6, 0]
    # Four requests reached the engine, of which the first was cold. The hits do not add to that.
    assert repeats["warmfront"]["prefix_reuse"] == pytest.approx(0.74, abs=0.02)
    assert ordered["warmfront"]["prefill_tokens"] == pytest.approx(ordered["direct"]["prefill_tokens"], abs=8)
    assert not any(sample["rewritten"] for sample in ordered["warmfront"]["samples"])
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("slots", [1, None])
def test_neither_side_warms_or_cools_the_engine_for_the_other(engine, tmp_path, slots):
    cache = engine.script = CachingScript(slots)
    tools = [{"type": "function", "function": {"name": "find", "description": handbook(500)}}]
    log = write_log(tmp_path, [logged(number, tools=tools) for number in range(3)])

    measured(engine, "--log", log)

    prompts = [MARK.sub("", prompt_of(call.json)) for call in engine.calls[-6:]]
    assert prompts[:3] == prompts[3:]
    assert [cached > 100 for cached in cache.reused[-6:]] == [False, True, True] * 2
    assert {call.json["model"] for call in engine.calls} == {"m"}


def test_reuse_that_is_not_reported_is_predicted_and_says_so(engine):
    pose_as_ollama(engine, context=32_000)
    cache = engine.script = CachingScript(slots=1, reports=False)

    clock = measured(engine, "--workload", "clock", *SMALL)["clock"]

    for side, reused in ((clock["direct"], cache.reused[-20:-10]), (clock["warmfront"], cache.reused[-10:])):
        assert side["predicted"]
        assert {sample["cached_tokens"] for sample in side["samples"]} == {None}
        true_reuse = sum(reused) / sum(sample["prompt_tokens"] for sample in side["samples"])
        assert side["prefix_reuse"] == pytest.approx(true_reuse, abs=0.04)


def test_the_table_and_the_chart_of_an_engine_without_usage(start_engine, tmp_path):
    engine = start_engine(models=["<b>[red]\x1b[2J"])
    engine.script = CachingScript(count=lambda _: 0, reports=False)

    result = warmfront(
        "bench", "--upstream", engine.url, "--workload", "repeats", *SMALL, "--chart", tmp_path / "a.svg"
    )

    assert re.search(r"prefill tokens +unknown +unknown", result.stdout)
    assert re.search(r"whole-answer hits +- +60%", result.stdout)
    assert "<b>[red][2J" in result.stdout
    assert "\x1b" not in result.output
    assert "10/20 repeats, through Warmfront" in result.stderr
    circles = ElementTree.parse(tmp_path / "a.svg").findall(".//{*}circle")
    assert (len(circles), sum(circle.get("fill") == "white" for circle in circles)) == (20, 6)


def test_the_model_the_key_and_the_settings_are_used_and_a_refused_request_is_left_out(start_engine, tmp_path):
    engine, cache = start_engine(models=["embedder", "m"]), CachingScript()

    async def script(call):
        if call.json["model"] == "embedder" or b"Question 1" in call.body:
            return await call.respond({"error": {"message": "too long"}}, 400)
        return await cache(call)

    engine.script = script
    log = write_log(tmp_path, [logged(0), logged(1), {"input": ["to embed"]}, logged(0)])
    env = {"WARMFRONT_UPSTREAM_KEY": "sesame", "WARMFRONT_REDIS": f"redis://127.0.0.1:{free_port()}"}

    [workload] = measured(engine, "--log", log, "--cache", "all", env=env).values()

    assert (workload["requests"], workload["warmfront"]["hits"]) == (2, 1)
    assert workload["refusals"] == ["Request 2, direct: The engine answered 400: too long."]
    assert {call.headers["authorization"] for call in engine.calls} == {"Bearer sesame"}


def failure(url, *flags, **options):
    result = warmfront("bench", "--upstream", url, *flags, **options)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def test_a_wrong_url_is_named(engine):
    assert "could not connect" in failure(f"http://127.0.0.1:{free_port()}")
    del engine.pages["/v1/models"]
    assert "not an OpenAI-compatible server: /v1/models answered 404" in failure(engine.url)


def test_a_missing_or_wrong_key_is_named_and_never_shown(engine):
    engine.script = lambda call: call.respond({"error": f"wrong: {call.headers.get('authorization')}"}, 401)

    assert "wants an API key (401). Put the engine's key into WARMFRONT_UPSTREAM_KEY." in failure(engine.url)
    refused = failure(engine.url, env={"WARMFRONT_UPSTREAM_KEY": "sesame"})
    assert "refused the key" in refused
    assert "sesame" not in refused


def test_a_workload_that_the_engine_refuses_stops_early(engine):
    cache = CachingScript()
    engine.script = lambda call: call.respond({"error": "no tools"}, 400) if "tools" in call.json else cache(call)

    assert "The engine answered 400: no tools." in failure(engine.url, "--workload", "tools", "--requests", 50)
    assert len(engine.calls) == 13


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "llama"], "The engine has no model llama. It lists m."),
        (["--workload", "fast"], "There is no workload fast. Choose from clock, "),
        (["--log", "absent.jsonl"], "absent.jsonl: No such file"),
        (["--log", "bad.jsonl"], "bad.jsonl: line 2: not valid JSON"),
        (["--log", "empty.jsonl"], "empty.jsonl: holds no chat"),
        (["--log", "bad.jsonl", "--workload", "clock"], "Leave out --workload"),
        (["--chart", "absent/a.svg"], "in a folder that exists"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(engine, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.jsonl").write_text(json.dumps(logged(0)) + "\n{oops\n")
    (tmp_path / "empty.jsonl").touch()

    assert message in failure(engine.url, *flags)
    assert not engine.calls


def test_the_workloads_can_go_to_ollamas_own_api(stack):
    engine = scripted_ollama(loaded=["m"]).start()
    stack.callback(engine.stop)
    cache = CachingScript()
    engine.script = lambda call: reply(call) if call.path == "/api/chat" else cache(call)
    [clock] = measured(engine, "--ollama-api", "--workload", "clock", "--requests", 4).values()
    sent = [call.json for call in engine.calls if call.path == "/api/chat" and "_debug_render_only" not in call.json]
    assert [request["options"] for request in sent] == [{"temperature": 0, "num_predict": 8}] * 8
    assert clock["warmfront"]["samples"][-1]["rewritten"]


def test_ollamas_own_api_needs_ollama(engine):
    assert "The engine is not Ollama." in warmfront("bench", "--upstream", engine.url, "--ollama-api").stderr
