"""The metric of observe mode: what an engine that resumes anywhere would read, as sent and as rewritten."""

from proxy.engines.info import Retention
from proxy.engines.prefix_cache import PrefixCache, Sender, as_read
from proxy.prompt.parts import Prompt, Rewrite, Scope
from proxy.prompt.prefixes import Parts
from proxy.prompt.template import TemplateShape
from proxy.store.base import Purge
from proxy.telemetry.metrics import Metrics

BLOCK = 64  # characters, about the 16 tokens of a block in vLLM's cache


class ObservedPrefill:
    def __init__(self, metrics: Metrics) -> None:
        self._characters = metrics.counter(
            "observed_prefill_characters",
            "In observe mode, the characters that a modelled engine reads, of prompts as sent and as rewritten.",
            "prompt",
        )
        self._caches = {name: PrefixCache(Retention()) for name in ("sent", "rewritten")}

    def count(self, scope: Scope, prompt: Prompt, rewrite: Rewrite, template: TemplateShape) -> None:
        sender = Sender(scope, salt=repr(scope))  # all models are in one cache here
        for name, version in (("sent", prompt), ("rewritten", prompt.after(rewrite))):
            held, reuse = self._caches[name].insert(as_read(version, template), sender)
            self._characters.labels(name).inc(len(text_from(held.parts, reuse.size)))

    def forget(self, purge: Purge) -> None:
        for cache in self._caches.values():
            cache.forget(lambda held: purge.covers(held.scope))


def text_from(parts: Parts, start: int) -> str:
    """A prompt's text from this byte on."""
    return b"".join(parts)[start:].decode(errors="ignore")
