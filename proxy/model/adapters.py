"""The LoRA adapters that a request selects beside its model."""

from proxy.prompt.parts import Json


def adapters_of(request: Json) -> list[str]:
    """Return the names in SGLang's `lora_path`, which is one name or one for each input."""
    given = request.get("lora_path")
    if given is None:
        return []
    return list(dict.fromkeys(str(name) for name in (given if type(given) is list else [given]) if name is not None))
