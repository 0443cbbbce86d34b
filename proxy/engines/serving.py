"""Asks an engine whether it still serves, after an answer that it may have aborted without saying so."""

from collections.abc import Mapping

from proxy.dialects.caps import FEWEST_TOKENS
from proxy.dialects.shapes import as_list, as_object, decode_object
from proxy.engines.idle import IdleQueue, Work
from proxy.engines.own_calls import Priority, Unavailable
from proxy.model.errors import Failure

PURPOSE = "serving"
GENERATE_SECONDS = 60  # the request waits in the engine's queue like any other


async def is_serving(queue: IdleQueue, model: str, credentials: Mapping[str, str]) -> bool:
    """False also if there is no telling."""
    engine = queue.engine
    try:
        if path := engine.info.profile.ready_path:
            return (await engine.ask(path, headers=credentials)).status == 200
        return await _generates(queue, model, credentials)
    except (Failure, Unavailable):
        return False


async def _generates(queue: IdleQueue, model: str, credentials: Mapping[str, str]) -> bool:
    """While vLLM shuts down, its `/health` may pass for many seconds, but it aborts or ignores each new request."""
    work = Work(PURPOSE, model, Priority.FOR_REQUEST, headers=credentials, seconds=GENERATE_SECONDS)
    async with queue.turn(work) as turn:
        response, _ = await turn.post("/v1/completions", {"model": model, "prompt": "Hi", "max_tokens": FEWEST_TOKENS})
    choices = as_list((decode_object(response.body) or {}).get("choices"))
    return any(as_object(choice).get("finish_reason") in ("length", "stop") for choice in choices)
