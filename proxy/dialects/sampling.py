"""Reads a request's sampling parameters."""

from typing import Any

from proxy.dialects.shapes import is_number
from proxy.prompt.parts import Json

RANDOM_SEED = 2**32 - 1  # llama.cpp and Ollama keep 32 bits of a seed, so this is -1 too


def is_greedy(request: Json) -> bool:
    temperature = request.get("temperature")
    return is_number(temperature) and temperature == 0 and not _samples_anyway(request)


def _samples_anyway(request: Json) -> bool:
    """Whether one of llama.cpp's samplers brings chance back at temperature 0."""
    if any(is_number(request.get(name)) and request[name] > 0 for name in ("dynatemp_range", "xtc_probability")):
        return True
    samplers = request.get("samplers")  # names, or a string of their letters
    if type(samplers) is str:
        return "t" not in samplers
    return type(samplers) is list and "temperature" not in samplers and "temp" not in samplers


def is_seeded(request: Json) -> bool:
    seed: Any = request.get("seed")
    return bool(is_number(seed) and seed % 1 == 0 and seed % 2**32 != RANDOM_SEED)


def reached_limit(request: Json, generated: int | None, *names: str) -> bool:
    """Whether an answer that was cut off had the length that the caller allowed. A full context cuts it sooner."""
    limits = [request[name] for name in names if is_number(request.get(name)) and request[name] >= 0]  # -1 is none
    return bool(limits) and (generated is None or generated >= min(limits))
