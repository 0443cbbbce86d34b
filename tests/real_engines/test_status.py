"""The status page, in front of two workers and a real engine."""

import pytest

from testkit.browser import Page, chromium
from testkit.proxy import each_worker, events_of

RULES = "".join(f"Platform {number} serves trains to the coast.\n" for number in range(16))


def test_the_page_agrees_with_the_engines_own_counts(llamacpp_shallow, start_command, stack):
    settings = {"WARMFRONT_ADMIN_TOKEN": "token", "WARMFRONT_MODELS": '{"smol": {"max_output_tokens": 3}}'}
    proxy = start_command("--upstream", llamacpp_shallow.url, "--workers", 2, env=settings)
    workers, answers = each_worker(proxy, stack), []
    for minute in range(8):
        system = {"role": "system", "content": f"Time: {minute + 1}:00\n\n{RULES}"}
        fields = {"messages": [system, {"role": "user", "content": "Describe the coast."}], "model": "smol"}
        response = workers[minute % 2].chat(stream=True, stream_options={"include_usage": True}, **fields)
        answers.append((events_of(response)[-1]["usage"], response.headers["x-warmfront-rewrite"]))
    assert {usage["completion_tokens"] for usage, _ in answers} == {3}
    # As sent, each prompt would have shared only its first few tokens with another.
    reused = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage, rewrite in answers if rewrite != "none")

    page = Page(stack.enter_context(chromium()))
    page.open(proxy)
    page.wait("#added-note", "of 8 engine calls")
    assert page.texts("#verdict, #requests") == ["Healthy", "8"]
    assert reused > 500
    assert page.gain("#added-prompt") == pytest.approx(reused, rel=0.1)
    assert "8 answers reached the cap" in page.text("#advice")
