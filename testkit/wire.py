"""Each API's request and answer, written and read without Warmfront's own code."""

import json
from collections.abc import Sequence
from typing import Any

CHAT, COMPLETIONS, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"
OLLAMA_CHAT, OLLAMA_GENERATE = "/api/chat", "/api/generate"
EMBEDDINGS, OLLAMA_EMBED = "/v1/embeddings", "/api/embed"
TEXT_PATHS = (CHAT, COMPLETIONS, RESPONSES, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE)
VECTOR_PATHS = (EMBEDDINGS, OLLAMA_EMBED)
MODEL, OLLAMA_MODEL = "m", "o:latest"

Json = dict[str, Any]


def request(path: str, questions: Sequence[str], stream: bool) -> Json:
    native = path.startswith("/api/")
    body: Json = {"model": OLLAMA_MODEL if native else MODEL}
    if path in VECTOR_PATHS:
        return body | {"input": questions}
    body |= {"stream": stream} | ({"options": {"temperature": 0}} if native else {"temperature": 0})
    if path in (CHAT, MESSAGES, OLLAMA_CHAT):
        return body | {"messages": [{"role": "user", "content": questions[0]}], "max_tokens": 99}
    return body | {"input" if path == RESPONSES else "prompt": questions[0]}


def document(path: str, name: str, text: str, ending: str | None) -> Json:
    """An answer in its JSON form. `ending` is the API's word for how it ended."""
    message = {"role": "assistant", "content": text}
    if path in (CHAT, COMPLETIONS):
        said = {"message": message} if path == CHAT else {"text": text}
        return {"id": name, "choices": [{"index": 0, **said, "finish_reason": ending}]}
    if path == MESSAGES:
        return {"id": name, "content": [{"type": "text", "text": text}], "stop_reason": ending}
    if path == RESPONSES:
        output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
        return {"id": name, "status": ending, "output": output}
    said = {"message": message} if path == OLLAMA_CHAT else {"response": text}
    return {"model": OLLAMA_MODEL, **said, "done": ending is not None} | ({"done_reason": ending} if ending else {})


def normal_ending(path: str) -> str:
    return {MESSAGES: "end_turn", RESPONSES: "completed"}.get(path, "stop")


def opening(path: str, name: str) -> bytes:
    if path == MESSAGES:
        block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        return framed(path, {"type": "message_start", "message": {"id": name, "content": []}}, block)
    return framed(path, {"type": "response.created", "response": {"id": name}}) if path == RESPONSES else b""


def piece(path: str, name: str, text: str, ending: str | None = None) -> bytes:
    if path == MESSAGES:
        return framed(path, {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
    if path == RESPONSES:
        return framed(path, {"type": "response.output_text.delta", "delta": text})
    if path == CHAT:
        choice = {"index": 0, "delta": {"content": text}, "finish_reason": ending}
        return framed(path, {"id": name, "choices": [choice]})
    return framed(path, document(path, name, text, ending))


def closing(path: str, name: str, text: str, ending: str | None) -> bytes:
    if path == MESSAGES:
        return framed(path, {"type": "message_delta", "delta": {"stop_reason": ending}}, {"type": "message_stop"})
    if path == RESPONSES:
        return framed(path, {"type": "response.completed", "response": document(path, name, text, ending)})
    return piece(path, name, "", ending) + (b"" if path.startswith("/api/") else b"data: [DONE]\n\n")


def framed(path: str, *events: Json) -> bytes:
    frame = "{}\n" if path.startswith("/api/") else "data: {}\n\n"
    return "".join(frame.format(json.dumps(event)) for event in events).encode()


def read(path: str, body: str, stream: bool) -> tuple[str | None, list[str]]:
    """Return an answer's id, and its text or each of its vectors as text."""
    if path in VECTOR_PATHS:
        answer = json.loads(body)
        return None, list(map(str, answer.get("embeddings") or [entry["embedding"] for entry in answer["data"]]))
    lines = [line.removeprefix("data: ") for line in body.splitlines()]
    events = [json.loads(line) for line in lines if line.startswith("{")]
    first = events[0].get("message", events[0]) if path == MESSAGES else events[0]
    name = (first.get("response", first) if path == RESPONSES else first).get("id")
    return name, ["".join(_streamed_text(path, event) if stream else _text(path, event) for event in events)]


def _text(path: str, answer: Json) -> str:
    if path == MESSAGES:
        return answer["content"][0]["text"]
    if path == RESPONSES:
        return answer["output"][0]["content"][0]["text"]
    [said] = answer.get("choices") or [answer]
    return said.get("text") or said.get("response") or said.get("message", said.get("delta", {})).get("content") or ""


def _streamed_text(path: str, event: Json) -> str:
    if path == MESSAGES:
        return event.get("delta", {}).get("text", "")
    return event.get("delta", "") if path == RESPONSES else _text(path, event)
