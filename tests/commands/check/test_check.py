"""`warmfront check` against scripted engines and real Redis."""

import socket

import pytest

from proxy.engines.info import RenderingRules
from proxy.tokens.rendering import render_chat
from proxy.tokens.tokenizer import load
from scripts.testbed.servers import free_port
from testkit.caching_engine import CachingScript
from testkit.commands import warmfront
from tests.tokens import models


@pytest.fixture
def check(engine):
    """Returns the exit status and all output."""
    engine.script = CachingScript()

    def run(*flags, upstream=engine.url, **env):
        result = warmfront("check", "--upstream", upstream, "--port", 0, *flags, env=env)
        lines = result.output.splitlines()
        for at, line in enumerate(lines):
            assert not line.startswith(("  FAIL", "  warn")) or lines[at + 1].split()[0] == "Fix:"
        return result.exit_code, result.output

    return run


def says(result, status, *phrases):
    assert result[0] == status, result[1]
    for phrase in phrases:
        assert phrase in result[1]


def test_a_sound_setup_has_no_warning(check, engine, start_redis):
    models.pose_as_vllm(engine)
    redis = start_redis("--maxmemory", "64mb", "--maxmemory-policy", "volatile-lru")

    result = check("--redis", redis.url)

    says(result, 0, "vLLM, over HTTP/1.1. It serves m.", "works and is reported", "volatile-lru at 64 MiB")
    says(result, 0, "0 faults, 0 warnings.")
    assert redis.client.keys() == []


def test_a_wrong_url(check, engine):
    says(check(upstream=f"http://127.0.0.1:{free_port()}"), 1, "could not connect", "Connection refused")
    says(check(upstream=engine.url.replace("http:", "https:")), 1, "write http://")
    engine.script = lambda call: call.respond(b"<html>", 404, "text/html")
    says(check(upstream=f"{engine.url}/v1/chat/completions"), 1, "not an OpenAI-compatible", "only as far as /v1")


def test_an_engine_without_models_or_without_those_configured(check, engine, start_engine, tmp_path):
    says(check(upstream=start_engine(models=()).url), 1, "lists no model")
    (tmp_path / "w.yaml").write_text(f"upstream: {{url: '{engine.url}', models: [big]}}\nport: 0")
    result = warmfront("check", "--config", tmp_path / "w.yaml")
    says((result.exit_code, result.output), 1, "It does not serve big.")


def test_an_engine_that_takes_no_chat_is_a_fault_only_if_it_is_broken(check, engine):
    engine.script = lambda call: call.respond({"error": {"message": "embeddings only"}}, 400)
    says(check(), 0, "m took no chat. The engine answered 400: embeddings only.")
    engine.script = lambda call: call.respond({"error": {"message": "out of memory"}}, 500)
    says(check(), 1, "out of memory")


def test_a_prefix_cache_that_is_off(check, engine):
    engine.script = CachingScript(slots=0)
    says(check(), 1, "Its prefix cache is off: it reused 0 of")

    models.pose_as_vllm(engine)
    engine.pages["/metrics"] = b'vllm:cache_config_info{enable_prefix_caching="False"} 1.0\n'
    says(check(), 1, "Its prefix cache is off", "--enable-prefix-caching")


def test_a_prefix_cache_that_is_not_reported_is_timed(check, engine, clock, monkeypatch):
    async def prefill():
        clock.now += 1

    def stopwatch():
        clock.now += 0.001
        return clock.now

    monkeypatch.setattr("proxy.commands.bench.exchange.perf_counter", stopwatch)
    models.pose_as_vllm(engine)
    engine.script = CachingScript(reports=False, on_cold=prefill)

    says(check(), 0, "Its prefix cache works: ", "does not report cached tokens", "--enable-prompt-tokens-details")


@pytest.mark.parametrize("status", [401, 500])
def test_a_key_that_the_engine_repeats_is_not_shown(check, engine, status):
    engine.script = lambda call: call.respond({"error": f"bad key {call.headers['authorization']}"}, status)

    result = check(WARMFRONT_UPSTREAM_KEY="sesame")

    says(result, 1, str(status))
    assert "sesame" not in result[1]


def test_a_missing_key_is_no_fault_because_clients_may_bring_theirs(check, engine):
    engine.script = lambda call: call.respond({"error": "Unauthorized"}, 401)

    says(check(), 0, "wants an API key", "WARMFRONT_UPSTREAM_KEY")


def test_a_dead_redis(check):
    result = check("--redis", f"redis://user:sesame@127.0.0.1:{free_port()}")

    says(result, 1, "It does not answer", "Start Redis")
    assert "sesame" not in result[1]


def test_a_dead_sentinel(check):
    result = check("--redis", f"redis+sentinel://127.0.0.1:{free_port()}/main")

    says(result, 1, "No Sentinel names a primary.")
    assert "ConnectionPool" not in result[1]


@pytest.mark.parametrize(
    ("arguments", "login", "status", "phrase"),
    [
        ([], "", 0, "no memory limit"),
        (["--maxmemory", "64mb"], "", 0, "eviction policy is noeviction"),
        (["--maxmemory", "1"], "", 1, "full and refuses writes"),
        (["--requirepass", "other"], "", 1, "wants a password"),
        (["--requirepass", "other"], ":sesame@", 1, "refused the one given"),
        (["--rename-command", "AUTH", "", "--rename-command", "HELLO", ""], ":sesame@", 1, "FAIL"),
        (["--user", "u", "on", ">sesame", "~*", "+@all", "-@scripting"], "u:sesame@", 1, "lacks a permission"),
    ],
)
def test_a_redis_that_is_badly_set_up(check, start_redis, arguments, login, status, phrase):
    result = check("--redis", f"redis://{login}127.0.0.1:{start_redis(*arguments).port}")

    says(result, status, phrase)
    assert "sesame" not in result[1]


def test_tokenizers(check, engine, tmp_path):
    right = models.save(tmp_path / "right", models.byte_level())
    tokenizer = load(right)
    engine.script = CachingScript(
        count=lambda sent: len(tokenizer.encode(render_chat(tokenizer, sent, RenderingRules()).text)) // 4
    )
    other_template = models.save(tmp_path / "other", models.byte_level(), chat_template="{{ messages[-1].content }}")

    says(check("--tokenizer", right), 0, "the model m match.")
    says(check("--tokenizer", other_template), 0, "differ in their chat templates")
    says(check("--tokenizer", models.save(tmp_path / "wrong", models.byte_level(merges=0))), 1, "do not match")
    says(check("--tokenizer", tmp_path / "absent"), 1, "did not load: there is no folder")


def test_settings_that_are_valid_and_unwise(check):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = check("--port", taken.getsockname()[1], "--workers", 2)

    says(result, 0, "is in use", "Add --redis")


def test_a_file_that_holds_no_certificate(engine, tmp_path):
    (tmp_path / "ca.pem").write_text("-----BEGIN CERTIFICATE-----\n!\n-----END CERTIFICATE-----\n")
    (tmp_path / "w.yaml").write_text(f"upstream: {{url: '{engine.url}', ca_file: '{tmp_path}/ca.pem'}}\nport: 0")

    result = warmfront("check", "--config", tmp_path / "w.yaml")

    says((result.exit_code, result.output), 1, "`ca_file` must hold PEM certificates")
