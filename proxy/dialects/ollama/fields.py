"""Reads the paths, model names and request fields that all of Ollama's routes have in common."""

import re
from collections.abc import Mapping

from proxy.config.models import ModelOptions
from proxy.dialects.identity import identity
from proxy.dialects.shapes import as_object, is_number
from proxy.prompt.parts import Json

DEFAULT_TAG = ":latest"
LOAD_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "use_mmap", "num_thread", "draft_num_predict")
# A duration of Go in which some digit is not zero.
_SOME_TIME = re.compile(r"(?=.*[1-9])[-+]?(?:\d{1,9}(?:\.\d{1,9})?(?:ms|s|m|h)){1,4}", re.ASCII)


def is_ollama_path(path: str) -> bool:
    return path == "/" or path.startswith("/api/")


def spellings(model: str) -> tuple[str, ...]:
    """The name as given, then with or without `:latest`. Ollama lists the one, and people write the other."""
    if model.endswith(DEFAULT_TAG):
        return model, model.removesuffix(DEFAULT_TAG)
    return (model,) if ":" in model.rpartition("/")[2] else (model, model + DEFAULT_TAG)


def options_for(model: str, models: Mapping[str, ModelOptions]) -> ModelOptions | None:
    """The model's own settings. Ollama takes a name in any case, and with or without `:latest`."""
    if not models or model in models:
        return models.get(model)
    names = spellings(model.lower())
    return next((options for name, options in models.items() if name.lower() in names), None)


def has_plain_names(request: Json) -> bool:
    """False if a field is spelled like `Stream`, which Ollama reads as `stream`."""
    names = "".join(request)
    return names == names.casefold()


def may_unload(request: Json) -> bool:
    """Whether `keep_alive` is zero, which unloads the model, or is something that only the engine can judge."""
    keep_alive = request.get("keep_alive")
    if type(keep_alive) is str:
        return not _SOME_TIME.fullmatch(keep_alive)
    return keep_alive is not None and not (is_number(keep_alive) and keep_alive)


def load_options(request: Json) -> Json:
    """The options that the model is loaded with. For a request with others, Ollama reloads it and loses its cache."""
    options = as_object(request.get("options"))
    values = {name: options.get(name) for name in LOAD_OPTIONS} | {"shift": request.get("shift")}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def ollama_identity(request: Json, messages_field: str | None = None) -> Json:
    """The request in a normal form. Every option stays in it: each selects sampling, or how the model is loaded."""
    normalized = identity(request, messages_field)
    normalized.pop("keep_alive", None)
    if type(options := normalized.get("options")) is dict:
        normalized["options"] = identity(options)
    return normalized
