"""Reads the settings of an engine that can cut a prompt or an answer without a sign. Nothing here loads a model."""

import asyncio
import re
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

import msgspec
from cachetools import LRUCache

from proxy.dialects.shapes import as_list, as_object, as_text
from proxy.engines.info import Ask
from proxy.engines.profiles import object_of
from proxy.model.errors import Failure

WAIT_SECONDS = 2
MAX_MODELS = 256
TEMPLATE_BYTES_PER_TOKEN = 4  # most of a template is code that writes nothing
_OUTPUT_LIMIT = re.compile(r"^num_predict +([1-9][\d.e+]*)", re.MULTILINE)


class Modelfile(NamedTuple):
    text_tokens: int
    """At most as many as its system text, messages and template add to a prompt."""
    output_limit: float | None


class Modelfiles:
    """What Ollama shows of its models. Each revision is asked for once."""

    def __init__(self) -> None:
        self._known: LRUCache[Hashable, Modelfile] = LRUCache(MAX_MODELS)

    async def of(self, ask: Ask, model: str, revision: str) -> Modelfile | None:
        """None if the engine does not tell."""
        if (model, revision) not in self._known:
            with suppress(Failure, TimeoutError, ValueError):
                async with asyncio.timeout(WAIT_SECONDS):
                    shown = object_of(await ask("/api/show", {"model": model}))
                if "modelfile" in shown:
                    text = len(msgspec.json.encode([shown.get("system"), shown.get("messages")]))
                    text += len(as_text(shown.get("template"))) // TEMPLATE_BYTES_PER_TOKEN
                    limit = _OUTPUT_LIMIT.search(as_text(shown.get("parameters")))
                    self._known[model, revision] = Modelfile(text, float(limit[1]) if limit else None)
        return self._known.get((model, revision))


async def ended_below_slot_limit(ask: Ask, generated: int) -> bool:
    """Whether llama.cpp has just ended an answer of this length before its limit. Only a slot shows `--n-predict`."""
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            slots = as_list(msgspec.json.decode((await ask("/slots")).body))
    except (Failure, TimeoutError, ValueError):
        return False
    limits = []
    for slot in map(as_object, slots):
        progress = slot.get("next_token")  # in a list, in newer builds
        if as_object(next(iter(as_list(progress)), progress)).get("n_decoded") == generated:
            limits.append(as_object(slot.get("params")).get("n_predict"))
    return bool(limits) and all(type(limit) is int and not 0 <= limit <= generated for limit in limits)
