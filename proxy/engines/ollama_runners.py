"""Finds the Ollama models that share a runner, which `/api/ps` lists only under the name that loaded it."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from proxy.dialects.shapes import as_object, as_text, decode_object
from proxy.engines.info import Ask, EngineInfo
from proxy.model.errors import Failure
from proxy.prompt.parts import Json
from proxy.store.base import digest

MAX_ASKED_PER_PROBE = 8
BLOB = re.compile(r"sha256[-:][0-9a-f]{64}")
# Ollama loads the weights again if one of these differs. They are the fields of `Runner` in its api/types.go.
RUNNER_PARAMETER = re.compile(r"^(num_ctx|num_batch|num_gpu|main_gpu|use_mmap|num_thread) +(\S+)", re.MULTILINE)


async def runner_keys(ask: Ask, tags: Mapping[str, Json], previous: EngineInfo | None) -> dict[str, str]:
    """Maps the revision of each model that may share its weights to a key, which is equal for those of one runner.

    `/api/show` reads the weights' header, so a revision is asked for once, and only if another one looks like it.
    """
    known = previous.models.values() if previous else ()
    keys = {facts.revision: facts.runner_key for facts in known if facts.runner_key}
    # Showing a model that runs in Ollama's cloud may call that cloud.
    local = {as_text(tag.get("digest")): name for name, tag in tags.items() if not tag.get("remote_host")}
    kinds = {revision: kind for revision, name in local.items() if all(kind := _kind_of_weights(tags[name]))}
    counts = Counter(kinds.values())
    unknown = [revision for revision, kind in kinds.items() if counts[kind] > 1 and revision not in keys]

    async def learn(revision: str) -> None:
        with suppress(Failure):  # the next probe asks again
            shown = await ask("/api/show", {"model": local[revision]})
            keys[revision] = _runner_key(decode_object(shown.body) or {}) or revision

    await asyncio.gather(*map(learn, unknown[:MAX_ASKED_PER_PROBE]))
    return keys


def _kind_of_weights(tag: Json) -> tuple[str, ...]:
    details = as_object(tag.get("details"))
    return tuple(as_text(details.get(field)) for field in ("family", "parameter_size", "quantization_level"))


def _runner_key(shown: Json) -> str | None:
    """Covers the files of the weights, adapters and projectors, and the parameters that they are loaded with."""
    files = BLOB.findall(as_text(shown.get("modelfile")))
    parameters = sorted(RUNNER_PARAMETER.findall(as_text(shown.get("parameters"))))
    return digest(repr([files, parameters])) if files else None
