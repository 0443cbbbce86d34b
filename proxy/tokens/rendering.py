"""Renders a request into the text that the engine tokenizes."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from proxy.dialects.content import is_text
from proxy.dialects.shapes import as_list, as_object, as_text, is_objects
from proxy.engines.info import RenderingRules
from proxy.model.wire import uses_stand_ins
from proxy.prompt.parts import Json, Prompt

if TYPE_CHECKING:
    from proxy.tokens.template import ChatTemplate
    from proxy.tokens.tokenizer import Tokenizer

PLAIN_ROLES = ("user", "assistant")
END_OF_PREFILL = "WARMFRONT_END_OF_PREFILL"
# With one of these, the engine builds the prompt from more than the model's template and the request's text.
UNFOLLOWED_FIELDS = ("chat_template", "truncate_prompt_tokens", "input_ids", "kv_transfer_params", "suffix")


class Rendered(NamedTuple):
    text: str
    wrapped: bool = False
    """Whether the tokenizer adds its special tokens around it."""
    started: bool = False
    """Whether the start token is added if the text lacks it."""
    exact: bool = True
    """False if the text only approximates what the engine reads."""


class Unreadable(dict[str, Any]):
    """A placeholder for tool call arguments that are not a JSON object. Engines differ in how they treat those."""


def is_followed(request: Json) -> bool:
    """True if the request has no field that makes the engine build its prompt differently."""
    return all(request.get(name) is None for name in UNFOLLOWED_FIELDS)


def is_text_chat(request: Json) -> bool:
    messages = request.get("messages")
    if type(messages) is not list or not messages:
        return False
    for message in messages:
        if type(message) is not dict or type(message.get("role")) is not str:
            return False
        content = message.get("content")
        if not (type(content) is str or content is None or (type(content) is list and all(map(is_text, content)))):
            return False
    return True


def _is_literal(text: str) -> bool:
    """False if it may have had half a surrogate pair, which each engine reads in its own way."""
    return not uses_stand_ins(text.encode(errors="surrogatepass"))


def render_raw(request: Json) -> Rendered:
    exact = is_followed(request) and _is_literal(request["prompt"])
    return Rendered(request["prompt"], request.get("add_special_tokens") is not False, exact=exact)


def render_approximation(tokenizer: "Tokenizer", prompt: Prompt) -> Rendered:
    """Renders an inexact prompt, for requests with images and for APIs that each engine converts in its own way."""
    messages = [{"role": "system", "content": "\n".join(prompt.system)}] if prompt.system else []
    for turn in prompt.turns:
        role = "assistant" if turn.role == "assistant" else "user"
        if messages and messages[-1]["role"] == role:  # some templates insist that roles alternate
            messages[-1]["content"] += f"\n{turn.text}"
        else:
            messages.append({"role": role, "content": turn.text})
    tools = [tool if "function" in tool else {"function": _flat_function(tool)} for tool in prompt.tools]
    return render_chat(tokenizer, {"messages": messages, "tools": tools}, RenderingRules())._replace(exact=False)


def _flat_function(tool: Json) -> Json:
    return {"parameters": tool.get("input_schema", {}), "description": "", **tool}


def render_chat(tokenizer: "Tokenizer", request: Json, rendering_rules: RenderingRules) -> Rendered:
    """Renders a request that has passed `is_text_chat`. Raises whatever the template raises."""
    request = {name: value for name, value in request.items() if name not in rendering_rules.ignored_fields}
    tools = _tools(request, rendering_rules)
    template = tokenizer.template(tools=bool(tools))
    messages = _messages(request["messages"], template, rendering_rules)
    continued = request.get("continue_final_message") is True or (
        rendering_rules.continues_assistant and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]
    )
    if continued:
        messages[-1] = {**messages[-1], "content": _content(_text(messages[-1]) + END_OF_PREFILL + " ", template)}

    variables = {"documents": request.get("documents"), **as_object(request.get("chat_template_kwargs"))}
    if (effort := request.get("reasoning_effort")) is not None:
        variables = {"enable_thinking": effort != "none", **variables, "reasoning_effort": effort}
    opens_answer = not continued and request.get("add_generation_prompt") is not False
    text = template.render({**variables, "messages": messages, "tools": tools, "add_generation_prompt": opens_answer})
    if continued:
        text, found, rest = text.rpartition(END_OF_PREFILL)
        if not found:
            raise ValueError("the template leaves out the message that is to be continued")
        if not rest.startswith(" "):  # the template trims messages
            text = text.rstrip()
    calls = (call for message in messages if "tool_calls" in message for call in message["tool_calls"])
    exact = is_followed(request) and not any(type(call["function"]["arguments"]) is Unreadable for call in calls)
    exact = exact and _is_literal(text)
    return Rendered(text, request.get("add_special_tokens") is True, rendering_rules.adds_start_token, exact)


def _tools(request: Json, rendering_rules: RenderingRules) -> list[Json] | None:
    tools, choice = request.get("tools"), request.get("tool_choice")
    if not tools or not is_objects(tools) or (rendering_rules.narrows_tools and choice == "none"):
        return None
    functions = [as_object(tool.get("function")) for tool in tools]
    if rendering_rules.narrows_tools and (chosen := as_object(as_object(choice).get("function")).get("name")):
        functions = [function for function in functions if function.get("name") == chosen]
    return [{"type": "function", "function": _function(function, rendering_rules)} for function in functions]


def _function(function: Json, rendering_rules: RenderingRules) -> Json:
    """Returns a tool's function as engines pass it to the template, where most put its keys in this order."""
    written = {
        "name": function.get("name"),
        "description": function.get("description", rendering_rules.absent_description),
        "parameters": function.get("parameters"),
    }
    if rendering_rules.keeps_strict and function.get("strict") is not None:
        written["strict"] = function["strict"]
    if rendering_rules.keeps_key_order:
        return {name: written[name] for name in function if name in written} | written
    return written


def _messages(sent: list[Json], template: "ChatTemplate", rendering_rules: RenderingRules) -> list[Json]:
    strings = not template.takes_parts
    messages = [
        message
        if strings and len(message) == 2 and message["role"] in PLAIN_ROLES and type(message.get("content")) is str
        else _message(message, template, rendering_rules)
        for message in sent
    ]
    if template.knows_developer or rendering_rules.developer_role == "kept":
        return messages
    if "developer" not in [message["role"] for message in messages]:
        return messages
    messages = [{**message, "role": "system"} if message["role"] == "developer" else message for message in messages]
    system = [message for message in messages if message["role"] == "system"]
    if rendering_rules.developer_role == "renamed" or (len(system) == 1 and system[0] is messages[0]):
        return messages
    merged = {"role": "system", "content": "\n\n".join(filter(None, map(_text, system)))}
    return [merged, *(message for message in messages if message["role"] != "system")]


def _message(sent: Json, template: "ChatTemplate", rendering_rules: RenderingRules) -> Json:
    role, content = sent["role"], sent.get("content")
    texts = [content] if type(content) is str else [part["text"] for part in content or ()]
    if role == "system" and (line := rendering_rules.dropped_line):
        texts = [text for text in texts if not text.startswith(line) or text.partition("\n")[2]]
        texts = [text.partition("\n")[2] if text.startswith(line) else text for text in texts]
    joined = rendering_rules.part_separator.join(filter(None, texts) if rendering_rules.skips_empty_parts else texts)
    message: Json = {"role": role, "content": joined}
    if template.takes_parts and role != "tool":
        message["content"] = [{"type": "text", "text": text} for text in texts]
    if role == "assistant":
        if calls := as_list(sent.get("tool_calls")):
            message["tool_calls"] = [_call(as_object(call)) for call in calls]
        if reasoning := sent.get("reasoning") or sent.get("reasoning_content"):
            message["reasoning"] = message["reasoning_content"] = reasoning
    return message | {name: sent[name] for name in ("tool_call_id", "name") if type(sent.get(name)) is str}


def _call(call: Json) -> Json:
    """Returns a tool call with its arguments decoded. Templates expect an object, where the API has a string."""
    function = as_object(call.get("function"))
    arguments = function.get("arguments") or {}
    if type(arguments) is str:
        with suppress(ValueError):
            arguments = json.loads(arguments)
    return {**call, "function": {**function, "arguments": arguments if type(arguments) is dict else Unreadable()}}


def _text(message: Json) -> str:
    content = message["content"]
    return as_text(content) or "\n".join(part["text"] for part in as_list(content))


def _content(text: str, template: "ChatTemplate") -> Any:
    return [{"type": "text", "text": text}] if template.takes_parts else text
