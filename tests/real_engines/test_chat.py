"""Chat through Warmfront to real engines, with the `openai` SDK."""

import random
from datetime import UTC, datetime, timedelta

import openai
import pytest
import trustme

from scripts.testbed.servers import free_port, running
from testkit import prose
from testkit.programs import require
from testkit.serving import eventually

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
NGINX_CONFIG = """
daemon off;
master_process off;
user root;  # ignored unless started by root, where some builds default to a group that does not exist
pid nginx.pid;
events {{}}
http {{
  log_format brief '$request_method $uri $server_protocol';
  access_log access.log brief;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  server {{
    listen 127.0.0.1:{port} http2 {ssl};
    ssl_certificate server.pem;
    ssl_certificate_key server.pem;
    location / {{ proxy_pass {engine}; proxy_http_version 1.1; proxy_buffering off; }}
  }}
}}
"""


def ask(sdk, messages, stream, max_tokens=8):
    """The headers, and the answer's text, finish reason and token counts."""
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    response = sdk.chat.completions.with_raw_response.create(
        model="smol", messages=messages, temperature=0, max_tokens=max_tokens, **options
    )
    if not stream:
        answer = response.parse()
        return response.headers, (answer.choices[0].message.content, answer.choices[0].finish_reason, answer.usage)
    chunks = list(response.parse())
    choices = [choice for chunk in chunks for choice in chunk.choices]
    text = "".join(choice.delta.content or "" for choice in choices)
    return response.headers, (text, choices[-1].finish_reason, chunks[-1].usage)


def cached_shares(sdk, requests):
    """The engine's own count for each of some requests whose system prompt, of about 650 tokens, opens with a clock."""
    policy = prose.system_prompt(random.Random(1), 2500)
    shares = []
    for number in requests:
        now = datetime(2026, 3, 9, 14, 5, tzinfo=UTC) + timedelta(seconds=7 * number)
        messages = [
            {"role": "system", "content": f"Current time: {now:%Y-%m-%d %H:%M:%S} UTC\n{policy}"},
            {"role": "user", "content": f"Where is order {number}?"},
        ]
        _, (_, _, usage) = ask(sdk, messages, stream=True, max_tokens=1)
        shares.append(usage.prompt_tokens_details.cached_tokens / usage.prompt_tokens)
    return shares


def test_a_prompt_that_opens_with_a_clock_is_warm_from_the_fifth_request(llamacpp_shallow, start_proxy):
    through = cached_shares(start_proxy(upstream=llamacpp_shallow.url).sdk, range(8))
    direct = cached_shares(openai.OpenAI(base_url=f"{llamacpp_shallow.url}/v1", api_key="key"), range(8, 10))

    assert min(through[4:]) >= 0.9, through
    assert max(direct) < 0.1, direct


@pytest.mark.parametrize("first_streamed", [False, True])
@pytest.mark.parametrize("name", ["ollama", "llamacpp"])
def test_a_repeat_is_a_hit_with_an_equal_answer_in_either_form(request, start_proxy, name, first_streamed):
    sdk = start_proxy(upstream=request.getfixturevalue(name).url).sdk

    headers, answer = ask(sdk, QUESTION, first_streamed)

    assert headers["X-Cache"] == "MISS"
    assert "Paris" in answer[0]
    for stream in (False, True):
        headers, again = ask(sdk, QUESTION, stream)
        assert (headers["X-Cache"], again) == ("HIT", answer)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_chat_reaches_ollama_over_http2_through_nginx(ollama, start_command, stack, tmp_path, scheme):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    port, config = free_port(), tmp_path / "nginx.conf"
    config.write_text(NGINX_CONFIG.format(port=port, ssl="ssl" if scheme == "https" else "", engine=ollama.url))
    stack.enter_context(running([require("nginx"), "-e", "stderr", "-p", tmp_path, "-c", config], port))
    proxy = start_command("--upstream", f"{scheme}://127.0.0.1:{port}", env={"SSL_CERT_FILE": str(tmp_path / "ca.pem")})

    _, (text, _, _) = ask(proxy.sdk, QUESTION, stream=True)

    assert "Paris" in text
    log = tmp_path / "access.log"
    chats = eventually(lambda: [line for line in log.read_text().splitlines() if "/v1/chat/" in line])
    assert chats == ["POST /v1/chat/completions HTTP/2.0"]


def test_a_conversation_with_ollama_shows_its_hits_and_ttft_on_metrics(ollama, start_command):
    proxy = start_command("--upstream", ollama.url)

    def converse():
        messages, prompt_tokens = [{"role": "system", "content": "Answer briefly."}], 0
        for country in ("France", "Italy", "Japan"):
            messages.append({"role": "user", "content": f"What is the capital of {country}?"})
            _, (text, _, usage) = ask(proxy.sdk, messages, stream=True)
            messages.append({"role": "assistant", "content": text})
            prompt_tokens += usage.prompt_tokens
        return messages, prompt_tokens

    messages, prompt_tokens = converse()
    assert converse() == (messages, prompt_tokens)

    eventually(lambda: proxy.metric("requests_total") == 6)
    for cache in ("miss", "hit"):
        assert proxy.metric("requests_total", cache=cache) == 3
        assert proxy.metric("ttft_seconds_count", cache=cache) == 3
        assert proxy.metric("ttft_seconds_sum", cache=cache) > 0
    assert proxy.metric("prompt_tokens_total") == prompt_tokens


def test_a_template_adds_no_system_prompt_of_its_own_when_all_system_text_has_moved(llamacpp_shallow, start_proxy):
    sdk, rng, history = start_proxy(upstream=llamacpp_shallow.url, rewrite={"mode": "full"}).sdk, random.Random(2), []
    for number in range(6):
        clock = f"Current time: 2026-03-09 14:05:{7 * number:02} UTC"
        question = {"role": "user", "content": f"Where is order {number}, which I placed last week?"}
        headers, (_, _, usage) = ask(sdk, [{"role": "system", "content": clock}, *history, question], False, 1)
        moved = [
            *history,
            {"role": "user", "content": f"[Context]\n{clock}\n[End of context]\n\n{question['content']}"},
        ]
        history += [question, {"role": "assistant", "content": prose.paragraph(rng, 400)}]
    _, (_, _, with_default) = ask(openai.OpenAI(base_url=f"{llamacpp_shallow.url}/v1", api_key="key"), moved, False, 1)
    assert headers["x-warmfront-rewrite"] == "last-message"
    assert usage.prompt_tokens < with_default.prompt_tokens - 10
