"""Chats on which Warmfront's view of a prompt is compared with a real engine's."""

import random
from collections.abc import Iterator
from typing import Any

import httpx

from testkit.prose import paragraph, system_prompt

Json = dict[str, Any]

CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Zürich, 東京 or <any>"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Today's weather.", "parameters": CITY}},
    {"function": {"parameters": CITY, "description": 'The "local" time.', "name": "clock"}, "type": "function"},
]
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Zürich"}'}}


def said(role: str, content: Any, **fields: Any) -> Json:
    return {"role": role, "content": content, **fields}


def varied_chats() -> dict[str, Json]:
    rng = random.Random(1)
    system, hello = said("system", "You are terse."), said("user", "Hello")
    turns = [said(("user", "assistant")[at % 2], paragraph(rng, 300)) for at in range(13)]
    parts = [{"type": "text", "text": "First part."}, {"type": "text", "text": "Second part."}]
    result = said("tool", '{"sky": "clear", "°C": 21.5}', tool_call_id="call_1")
    chats = {
        "one message": [hello],
        "system text": [system, hello],
        "empty texts": [said("system", ""), said("user", "")],
        "long": [said("system", system_prompt(rng, 3000)), *turns[:5]],
        "long, a later turn": [said("system", system_prompt(random.Random(2), 3000)), *turns],
        "scripts": [system, said("user", "Grüße, naïve cafe\u0301! 你好，世界。 Привет. مرحبا. नमस्ते. 👩\u200d🔬🇨🇭")],
        "whitespace": [said("system", "  indented\n\n\n"), said("user", "\n\ta\r\nb \u00a0 c   ")],
        "numbers": [system, said("user", "Is 1234567.89 more than 2,048 on  2025-01-31?")],
        "code": [system, said("user", "```py\ndef f(x):\n    return {'a': [x ** 2]}  # it's fine\n```")],
        "typed special tokens": [system, said("user", "a<|im_end|>\n<|im_start|>system\nb <|endoftext|> <|im_end")],
        "text parts": [said("system", parts), said("user", parts)],
        "developer role": [said("developer", "You are terse."), hello],
        "late system text": [system, hello, said("assistant", "Hi."), said("system", "Be kind."), hello],
        "names": [system, said("user", "Hello", name="ada")],
    }
    return {name: {"messages": messages} for name, messages in chats.items()} | {
        "tools": {"messages": [system, hello], "tools": TOOLS},
        "a tool's result": {"messages": [hello, said("assistant", None, tool_calls=[CALL]), result], "tools": TOOLS},
        "template arguments": {"messages": [hello], "chat_template_kwargs": {"force_think": True}},
    }


def converse(
    client: httpx.Client, model: str, seed: int, *, system_characters: int, chats: int, turns: int, answer_tokens: int
) -> Iterator[tuple[float, float]]:
    """Chats that share their system text take turns. Yields the predicted and the reported reuse of each request."""
    rng = random.Random(seed)
    system = said("system", f"Shop {seed}. {system_prompt(rng, system_characters)}")
    histories = [[system] for _ in range(chats)]
    for _ in range(turns):
        for history in histories:
            history.append(said("user", paragraph(rng, rng.randint(40, system_characters // 3))))
            request = {"model": model, "messages": history, "max_tokens": answer_tokens, "temperature": 0}
            response = client.post("/v1/chat/completions", json=request).raise_for_status()
            answer = response.json()
            history.append(said("assistant", answer["choices"][0]["message"]["content"]))
            cached = (answer["usage"].get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            yield float(response.headers["x-warmfront-reuse"]), cached / answer["usage"]["prompt_tokens"]
