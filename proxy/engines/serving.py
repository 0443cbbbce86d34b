"""Asks an engine whether it still serves, after an answer that it may have aborted without saying so."""

import asyncio
from collections.abc import Mapping

import msgspec

from proxy.dialects.shapes import as_list, as_object, decode_object
from proxy.engines.engine import Engine
from proxy.engines.exchange import Outgoing
from proxy.model.errors import Failure

GENERATE_SECONDS = 60  # the request waits in the engine's queue like any other


async def is_serving(engine: Engine, model: str, credentials: Mapping[str, str]) -> bool:
    """False also if there is no telling."""
    try:
        if path := engine.info.profile.ready_path:
            return (await engine.ask(path, headers=credentials)).status == 200
        if not engine.info.shows_metrics:  # it may be someone else's, who would charge for the token
            return False
        async with asyncio.timeout(GENERATE_SECONDS):
            return await _generates(engine, model, credentials)
    except (Failure, TimeoutError):
        return False


async def _generates(engine: Engine, model: str, credentials: Mapping[str, str]) -> bool:
    """While vLLM shuts down, its `/health` may pass for many seconds, but it aborts or ignores each new request."""
    body = msgspec.json.encode({"model": model, "prompt": "Hi", "max_tokens": 1})
    headers = {**credentials, "content-type": "application/json"}
    response = await engine.send(Outgoing("POST", "/v1/completions", headers, body, repeatable=True))
    await response.close()
    choices = as_list((decode_object(response.body) or {}).get("choices"))
    return any(as_object(choice).get("finish_reason") in ("length", "stop") for choice in choices)
