"""Asks llama.cpp, vLLM or SGLang whether it has work, which includes that of clients who go to it directly."""

import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from proxy.dialects.shapes import as_object, decode_object
from proxy.engines.engine import Engine
from proxy.engines.fronts import is_not_running
from proxy.engines.own_calls import NotLoaded, Unavailable, status_error
from proxy.engines.profiles import LOCKED

_METRICS = re.compile(rb"^(?:# TYPE |vllm:|sglang:)", re.MULTILINE)
_RUNNING = re.compile(rb"^(?:vllm:num_requests_running|sglang:num_running_reqs)(?:\{.*\})? 0*[1-9]", re.MULTILINE)


class Hidden(Unavailable):
    """The server shows only its API, so it may be someone else's, who counts or charges for each call."""

    def __init__(self, path: str) -> None:
        super().__init__(f"it does not show {path}, so it may be someone else's")


async def target_of(engine: Engine, model: str, path: str, *, posts: bool = False) -> str:
    """Where a call for a path of the model's server goes. Use it at once. Raises `NotLoaded` or `Failure`."""
    if (target := await engine.front.target(engine.info, model, path, posts=posts)) is None:
        raise NotLoaded("the model is not loaded")
    return target


async def has_work(engine: Engine, model: str, headers: Mapping[str, str]) -> bool:
    """False also if the engine was started without the means to tell. Raises `Unavailable` or `Failure`."""
    kind = engine.info.profile.kind
    if kind == "generic":
        raise Hidden("what engine it is")
    if kind == "llamacpp":
        return await _has_busy_slot(engine, model, headers)
    metrics = await engine.ask("/metrics")
    if metrics.status == 200 and _METRICS.search(metrics.body):
        return _RUNNING.search(metrics.body) is not None
    for path in ("/model_info", "/get_model_info") if kind == "sglang" else ():  # its metrics are off by default
        if "model_path" in (decode_object((await engine.ask(path, None, headers)).body) or {}):
            return False
    raise Hidden("/metrics")


async def _has_busy_slot(engine: Engine, model: str, headers: Mapping[str, str]) -> bool:
    response = await engine.ask(await target_of(engine, model, "/slots"), None, headers)
    with suppress(ValueError):
        slots = msgspec.json.decode(response.body)
        if response.status == 200 and isinstance(slots, list):
            return any(as_object(slot).get("is_processing") is True for slot in slots)
        if as_object(as_object(slots).get("error")).get("type") == "not_supported_error":  # --no-slots
            return False
    if is_not_running(engine.info, response):
        raise NotLoaded("the model is not loaded")
    raise status_error("/slots", response.status) if response.status in LOCKED else Hidden("/slots")
