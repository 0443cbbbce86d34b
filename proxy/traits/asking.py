"""Puts the probe's questions to an engine, straight and not through the pipeline."""

from proxy.dialects.shapes import as_list, as_object, as_text, decode_object
from proxy.engines.engine import Engine
from proxy.engines.idle import WorkTurn
from proxy.engines.own_calls import Unavailable, status_error
from proxy.prompt.parts import Json
from proxy.traits.probe import Trial
from proxy.traits.render import RENDERERS

PURPOSE = "probe"
ANSWER_TOKENS = 16


async def ask(turn: WorkTurn, trial: Trial) -> str:
    """The model's answer. Raises `Unavailable`."""
    engine, request = turn.queue.engine, {"model": turn.work.model, "messages": trial.messages()}
    if engine.info.profile.kind == "ollama":  # only its own API takes the options that the model is loaded with
        options = {"temperature": 0, "num_predict": ANSWER_TOKENS}
        path, fields = "/api/chat", {"options": options, "think": False, "stream": False}
    else:
        path = "/v1/chat/completions"
        fields = {"temperature": 0, "max_tokens": ANSWER_TOKENS, **without_thinking(engine)}
    response, _ = await turn.post(path, {**request, **fields})
    if response.status != 200:
        raise status_error(path, response.status)
    answer = decode_object(response.body) or {}
    message = as_object(next(iter(as_list(answer.get("choices"))), answer)).get("message")
    if not isinstance(message, dict):
        raise Unavailable(f"{path} gave no chat completion")
    return as_text(message.get("content"))


def without_thinking(engine: Engine) -> Json:
    """The fields that keep thinking from using up a short answer's tokens. Templates have two names for the switch."""
    if engine.info.profile.kind == "ollama":
        return {"reasoning_effort": "none"}
    is_known = engine.info.profile.kind in RENDERERS  # another server may refuse the field
    return {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}} if is_known else {}
