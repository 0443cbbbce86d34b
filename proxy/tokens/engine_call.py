"""What the token service is told about a request to an engine."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from proxy.dialects.shapes import as_list, as_object, as_text
from proxy.engines.info import Ask, EngineInfo, ModelFacts
from proxy.engines.prefix_cache import PrefixCache, Sender, as_read
from proxy.model.dialect import Dialect
from proxy.prompt.parts import Json, Prompt, Scope
from proxy.prompt.prefixes import Parts
from proxy.prompt.template import TemplateShape
from proxy.store.base import digest

UNKNOWN_MODEL = ModelFacts()
UNKNOWN_TEMPLATE = TemplateShape()
TEMPLATE_FIELDS = ("chat_template_kwargs", "add_generation_prompt", "continue_final_message", "add_special_tokens")


@dataclass(slots=True)
class TargetModel:
    """A model on one engine, and the means to ask that engine about it."""

    upstream: str
    info: EngineInfo
    facts: ModelFacts
    ask: Ask
    headers: Mapping[str, str]
    """The client's credentials, for the engine's own `/tokenize`."""
    context_length: int | None
    """From the settings."""
    label: str
    """The model's label in the metrics."""
    cache: PrefixCache
    template: TemplateShape = UNKNOWN_TEMPLATE


def facts_of(info: EngineInfo, model: str) -> ModelFacts:
    return info.model(model) or UNKNOWN_MODEL


@dataclass(slots=True)
class EngineCall:
    """A prompt and the model that it goes to. Background tasks read it, so it must not be changed."""

    scope: Scope
    dialect: Dialect
    request: Json
    """The body after its rewrite."""
    prompt: Prompt | None
    model: TargetModel
    no_store: bool = False
    has_fallback: bool = False
    """True if the request is tried without its rewrite when this one is refused."""

    @property
    def served(self) -> tuple[str, str, str, float]:
        """A key for this engine and these weights. It changes when the engine restarts or loads other weights."""
        model = self.model
        return model.upstream, model.facts.name or self.scope.model, model.facts.revision, model.info.since

    @property
    def raw_prompt(self) -> str | None:
        return raw_prompt(self.dialect, self.request)

    def shape(self) -> Hashable:
        """Return a key that is equal for prompts that take the same branches of a chat template."""
        request = self.request
        messages = [as_object(message) for message in as_list(request.get("messages"))]
        kinds = [(str(message.get("role")), _content_shape(message.get("content")), *message) for message in messages]
        settings = [request.get(name) for name in ("tools", *TEMPLATE_FIELDS)]
        return hash((tuple(kinds[:1]), frozenset(kinds[1:]), tuple(kinds[-1:]), msgspec.json.encode(settings)))


def sender_of(scope: Scope, request: Json) -> Sender:
    salt = as_text(request.get("cache_salt"))
    return Sender(scope, salt and digest(salt))  # a salt may be of any length


def raw_prompt(dialect: Dialect, request: Json) -> str | None:
    """Return the prompt of a text completion, if it is a single string."""
    prompt = request.get("prompt")
    return prompt if dialect.name == "completions" and type(prompt) is str else None


def parts_of(
    dialect: Dialect, request: Json, prompt: Prompt | None, template: TemplateShape = UNKNOWN_TEMPLATE
) -> Parts:
    """Approximate the text that the engine reads, in its template's order. Empty if the request has no prompt."""
    if prompt is None:
        text = raw_prompt(dialect, request)
        return (text.encode(errors="surrogatepass"),) if text else ()
    return as_read(prompt, template)


def _content_shape(content: Any) -> Hashable:
    if type(content) is not list:
        return type(content).__name__, not content
    return len(content) > 1, frozenset((not part.get("text"), *part) for part in map(as_object, content))
