"""What is known of an engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from proxy.config.upstream import EngineKind
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Json

FrontKind = Literal["router", "llama-swap", "lmstudio"]


@dataclass(frozen=True, slots=True)
class RenderingRules:
    """How an engine prepares a chat for the model's template. The defaults are the most usual."""

    part_separator: str = "\n"
    """Joins the text parts of a message, for a template that takes only strings."""
    skips_empty_parts: bool = True
    developer_role: Literal["merged", "renamed", "kept"] = "merged"
    """For a template without that role: `renamed` to system, or also `merged` with all system text at the top."""
    absent_description: str | None = None
    """Stands in for the description of a tool that has none."""
    keeps_strict: bool = True
    """Whether the template sees a tool's `strict`."""
    keeps_key_order: bool = False
    """Whether the template sees the keys of a tool's function in the client's order."""
    ignored_fields: tuple[str, ...] = ()
    """Fields that shape a chat's prompt on `/tokenize`, and not on the chat route."""
    narrows_tools: bool = False
    """Whether the template sees only the tools that `tool_choice` allows."""
    continues_assistant: bool = False
    """Whether a last message of the assistant is continued without being asked."""
    adds_start_token: bool = False
    """Whether the tokenizer's start token is put before a chat whose template wrote none."""
    rebuilds_tokenizer: bool = False
    """Whether it loads tokenizers with `transformers` 5, which builds some anew from their class and vocabulary."""
    dropped_line: str | None = None
    """A first line of system text that starts with this is removed."""


@dataclass(frozen=True, slots=True)
class Retention:
    """What an engine keeps of the prompts that it has read."""

    block_size: int | None = None
    """The unit of reuse, in tokens. None is unknown."""
    capacity: int | None = None
    """The size of the cache in tokens. None is unknown."""
    slots: int | None = None
    """The number of slots, if each prompt overwrites an earlier one. None if prompts share a pool of blocks."""
    parks_prompts: bool = False
    """Whether a prompt that is about to lose most of its slot is saved elsewhere."""
    checkpoints: tuple[int, ...] = ()
    """If the model resumes only from saved states: how many tokens before a prompt's end the engine saves them."""
    rollback: int = 0
    """Up to how many tokens before a prompt's end the model is known to resume without a saved state."""


@dataclass(frozen=True, slots=True)
class Profile:
    """What a kind of engine accepts and reports. The defaults are the cautious profile of an unknown server."""

    kind: EngineKind = "generic"
    health_path: str = "/v1/models"
    takes_include_usage: bool = False
    counts_unasked: bool = False
    """Whether a stream tells its token counts even without `include_usage`."""
    reports_cached_tokens: bool = True
    """Whether a count of cached tokens, where one comes, is a measurement and not a hard-coded 0."""
    ids_field: tuple[str, ...] = ()
    """The path to the field of a chat request that takes the prompt's ids. Such an engine also has `/tokenize`."""
    cuts_long_prompts: bool = False
    """Whether a prompt that is longer than the context is silently truncated."""
    least_limit: int = 0
    """The lowest limit on output tokens that it obeys. A lower number means that there is none."""
    hides_aborts: tuple[str, ...] = ()
    """The routes on which it reports an aborted answer as a whole one."""
    hides_aborts_with_tools: tuple[str, ...] = ()
    """The routes on which it does so in a JSON answer that has one whole tool call, though more were to follow."""
    hides_limits: tuple[str, ...] = ()
    """The routes on which it reports an answer that its own limit on tokens has cut as a whole one."""
    hides_limits_with_calls: tuple[str, ...] = ()
    """The routes on which it does so once the answer has a tool call."""
    ready_path: str | None = None
    """Fails as soon as such an engine aborts all its answers. Without one, only generating a token shows that."""
    adapter_after_colon: bool = False
    """Whether the model `NAME:ADAPTER` selects a LoRA adapter."""
    misreports_store: bool = False
    """Whether a response says `store: true` although the engine keeps none."""
    rendering_rules: RenderingRules = RenderingRules()
    retention: Retention = Retention()
    checkpoints: tuple[int, ...] = (0,)
    """`Retention.checkpoints` for a model that needs them."""
    repeats_cold_prefixes: bool = False
    """Whether simultaneous requests each read a prefix that they share."""

    @property
    def places_checkpoints(self) -> bool:
        """Whether the state that it saves near the end of a call outlasts the next prompt, as llama-server's does."""
        return bool(self.retention.slots) and 0 not in self.checkpoints


@dataclass(frozen=True, slots=True)
class ModelFacts:
    revision: str = ""
    """Changes when other weights are served under the same name, as far as the engine shows it."""
    context_length: int | None = None
    name: str = ""
    """The engine's own name for it, whichever alias was asked for."""
    loaded: bool = True
    runner_key: str = ""
    """Equal for the models that Ollama serves from one runner, and so from one prefix cache. Empty if unknown."""
    slots: int | None = None
    """Those of the llama.cpp that serves it, if each model has its own."""
    files: str = ""
    """A digest of the model's file, the template and the build that it showed last."""
    started: str = ""
    """Differs after each start of that llama.cpp, if it shows that. Empty until it has been asked."""


@dataclass(frozen=True, slots=True)
class EngineInfo:
    """What one running engine says of itself."""

    profile: Profile = Profile()
    models: Mapping[str, ModelFacts] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Other names of the models, in lower case."""
    any_name: ModelFacts | None = None
    """The model that answers whatever name is asked for."""
    front: FrontKind | None = None
    """The server in front, if models are loaded on demand."""
    locked: bool = False
    """The engine lists its models only for a key that Warmfront does not hold, so an empty list means nothing."""
    listing_interrupts: bool = False
    """Asking for its models ends the stream that it is writing, as on llama-cpp-python. They never change."""
    shows_metrics: bool = False
    started: str = ""
    """Differs after each start of the engine, if it shows that."""
    taken: float = field(default=0.0, compare=False)
    """When this probe began, on the monotonic clock."""
    since: float = field(default=0.0, compare=False)
    """When the first successful probe since the last outage began. Prompts from before then may be gone."""

    def model(self, name: str) -> ModelFacts | None:
        """The model that the engine serves under this name, if it is known to."""
        return self.listed(name) or self.any_name

    def listed(self, name: str) -> ModelFacts | None:
        """The model that the engine lists under this name or alias. Unlike `model`, it ignores `any_name`."""
        facts = self.models.get(name) or self.models.get(self.aliases.get(name.lower(), name))
        if facts is None and self.profile.adapter_after_colon:
            base = next((base for base in self.models if name.startswith(f"{base}:")), name.partition(":")[0])
            return self.models.get(name[len(base) + 1 :].strip())
        return facts


class Ask(Protocol):
    async def __call__(
        self, path: str, body: Json | None = None, headers: Mapping[str, str] | None = None
    ) -> BufferedResponse:
        """GET a path of the engine, or POST `body` to it, under a deadline. Raises `Failure` if nothing comes back.

        The upstream's own key is added if Warmfront holds one.
        """
