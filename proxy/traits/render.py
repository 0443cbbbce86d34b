"""Has an engine render a request, and finds a template's shape from marked ones. Nothing is generated.

llama.cpp renders on `/apply-template`, Ollama on `/api/chat` with `_debug_render_only`, and vLLM and SGLang on
`/tokenize` and `/detokenize`.
"""

import json
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from proxy.config.upstream import EngineKind, Limits, Timeouts, UpstreamOptions
from proxy.dialects.as_chat import as_chat
from proxy.dialects.caps import FEWEST_TOKENS
from proxy.dialects.registry import CHAT, OLLAMA_CHAT
from proxy.dialects.shapes import as_list, as_object, as_text, decode_object
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueue, Work, WorkTurn
from proxy.engines.info import RenderingRules
from proxy.engines.own_calls import Priority, status_error
from proxy.engines.own_calls import Unavailable as Unavailable
from proxy.model.dialect import Dialect
from proxy.model.wire import overlay
from proxy.prompt.parts import Json
from proxy.prompt.template import TemplateShape
from proxy.telemetry.metrics import Metrics
from proxy.tokens.rendering import render_chat
from proxy.traits.shape import BASELINE, REQUESTS, Case, read_shape

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

PURPOSE = "template"
REFUSALS = (400, 422, 500)  # llama.cpp and Ollama answer 500 when a template raises


class UnknownKind(Unavailable):
    """The server is none of the engines that Warmfront recognises."""


async def _post(turn: WorkTurn, path: str, body: Json) -> Json:
    """The answer's document, which is empty if the engine refuses the request."""
    response, _ = await turn.post(path, body)
    if response.status in REFUSALS:
        return {}
    if response.status != 200:
        raise status_error(path, response.status)
    return decode_object(response.body) or {}


async def _apply_template(turn: WorkTurn, request: Json) -> str:
    return as_text((await _post(turn, "/apply-template", request)).get("prompt"))


async def _render_only(turn: WorkTurn, request: Json) -> str:
    messages = [_native_message(message) for message in request["messages"]]
    options = {"num_predict": FEWEST_TOKENS}  # a release that does not know the flag generates instead
    fields = {"messages": messages, "stream": False, "_debug_render_only": True, "options": options}
    answer = await _post(turn, "/api/chat", {**request, **fields})
    return as_text(as_object(answer.get("_debug_info")).get("rendered_template"))


def _native_message(message: Json) -> Json:
    """Ollama's own API takes a call's arguments as an object."""
    if "tool_calls" not in message:
        return message
    functions = [call["function"] for call in message["tool_calls"]]
    calls = [{"function": {**function, "arguments": json.loads(function["arguments"])}} for function in functions]
    return {**message, "tool_calls": calls}


async def _tokenize_and_back(turn: WorkTurn, request: Json) -> str:
    ids = as_list((await _post(turn, "/tokenize", request)).get("tokens"))
    if not ids:
        return ""
    body = {"model": request["model"], "tokens": ids}
    if turn.queue.engine.info.profile.kind == "sglang":  # by default it leaves out the tokens that mark the roles
        return as_text((await _post(turn, "/detokenize", {**body, "skip_special_tokens": False})).get("text"))
    return as_text((await _post(turn, "/detokenize", body)).get("prompt"))


RENDERERS: Mapping[EngineKind, Callable[[WorkTurn, Json], Awaitable[str]]] = {
    "llamacpp": _apply_template,
    "ollama": _render_only,
    "vllm": _tokenize_and_back,
    "sglang": _tokenize_and_back,
}


async def render_request(turn: WorkTurn, dialect: Dialect, request: Json) -> bytes:
    """A client's request as an engine that is known to render would read it. Empty if that cannot be shown."""
    if (chat := as_chat(dialect, request)) is None:
        return b""
    kind, api = turn.queue.engine.info.profile.kind, OLLAMA_CHAT if dialect is OLLAMA_CHAT else CHAT
    chat = overlay(chat, api.prefill_only(chat) or {})
    if kind == "ollama":  # its two APIs differ in how they join parts, and in the options that they load a model with
        answer = await _post(turn, api.path, {**chat, "_debug_render_only": True})
        text = as_text(as_object(answer.get("_debug_info")).get("rendered_template"))
    else:
        text = await RENDERERS[kind](turn, chat)
    return text.encode(errors="replace")


async def shape_from_engine(turn: WorkTurn) -> TemplateShape:
    """Ask an engine that has passed a health check. Raises `Unavailable` or `Failure`."""
    renderer = RENDERERS.get(turn.queue.engine.info.profile.kind)
    if renderer is None:
        raise UnknownKind("a server of an unknown kind has no route that shows it")
    renderings: dict[Case, str | None] = {}
    for case, request in REQUESTS.items():
        renderings[case] = await renderer(turn, {"model": turn.work.model, **request}) or None
        if renderings[BASELINE] is None:
            raise Unavailable("the engine did not render a plain chat with a system message")
    return read_shape(renderings)


async def shape_for_command(engine: Engine, model: str) -> TemplateShape:
    """Raises `Unavailable`."""
    async with IdleQueue(engine, for_command=True).turn(Work(PURPOSE, model, Priority.AT_ONCE)) as turn:
        return await shape_from_engine(turn)


async def shape_from_upstream(upstream: UpstreamOptions | str, model: str) -> TemplateShape:
    """For a command: ask the engine at a URL over a connection of its own. Raises `Unavailable`."""
    options = UpstreamOptions(url=upstream) if isinstance(upstream, str) else upstream
    engine = Engine(options, Timeouts(), Limits(), Metrics())
    try:
        await engine.check()
        if engine.fault:
            raise Unavailable(engine.fault.message.rstrip("."))
        if engine.info.models and not engine.info.model(model):
            raise Unavailable("the engine does not serve that model")
        return await shape_for_command(engine, model)
    finally:
        await engine.transport.close()


def shape_from_tokenizer(tokenizer: "Tokenizer | str") -> TemplateShape:
    """The shape of a tokenizer's chat template. A string is a folder or a name on the hub.

    This blocks, and raises whatever loading the tokenizer raises.
    """
    from proxy.tokens.tokenizer import load

    loaded = load(tokenizer) if isinstance(tokenizer, str) else tokenizer
    return read_shape({case: _rendered(loaded, request) for case, request in REQUESTS.items()})


def _rendered(tokenizer: "Tokenizer", request: Json) -> str | None:
    try:
        return render_chat(tokenizer, request, RenderingRules()).text
    except Exception:  # a template is a program of the model's, and may raise anything
        return None
