"""Asks llama.cpp, vLLM or SGLang whether it has work, which includes that of clients who go to it directly."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlencode

import msgspec

from proxy.dialects.shapes import as_object, decode_object
from proxy.engines.engine import Engine
from proxy.engines.own_calls import NotLoaded, Unavailable, status_error
from proxy.engines.profiles import LOCKED

_METRICS = re.compile(rb"^(?:# TYPE |vllm:|sglang:)", re.MULTILINE)
_RUNNING = re.compile(rb"^(?:vllm:num_requests_running|sglang:num_running_reqs)(?:\{.*\})? 0*[1-9]", re.MULTILINE)


class Hidden(Unavailable):
    """The server shows only its API, so it may be someone else's, who counts or charges for each call."""

    def __init__(self, path: str) -> None:
        super().__init__(f"it does not show {path}, so it may be someone else's")


def is_router(engine: Engine) -> bool:
    """Whether it is llama.cpp in router mode, which loads any model that a call names without `autoload=false`."""
    return engine.info.profile.kind == "llamacpp" and engine.info.any_name is None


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
    query = "?" + urlencode({"model": model, "autoload": "false"}) if is_router(engine) else ""
    response = await engine.ask(f"/slots{query}", None, headers)
    with suppress(ValueError):
        slots = msgspec.json.decode(response.body)
        if response.status == 200 and isinstance(slots, list):
            return any(as_object(slot).get("is_processing") is True for slot in slots)
        if as_object(as_object(slots).get("error")).get("type") == "not_supported_error":  # --no-slots
            return False
    if query and response.status == 400:
        raise NotLoaded("the model is not loaded")
    raise status_error("/slots", response.status) if response.status in LOCKED else Hidden("/slots")
