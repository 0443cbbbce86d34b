"""From where a model resumes a cached prompt: what its engine's description and counts show, and that in words.

A dense model resumes at any token. One with recurrent layers or a sliding window resumes only where the engine has
saved its state, or a little way back from the end.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

from proxy.dialects.shapes import as_count, as_object, as_text
from proxy.engines.info import Profile, Retention
from proxy.prompt.parts import Json

ANY_DEPTH = 8192  # tokens; no sliding window reaches further back
RECURRENT_KEYS = ("ssm", "shortconv", "wkv", "kda")  # of a GGUF file, after the architecture's name


class Resuming(NamedTuple):
    resumes: Literal["anywhere", "checkpoints"] | None
    """None until it is known."""
    text: str
    advice: str | None = None


def as_described(retention: Retention, profile: Profile, shown: Json) -> Retention:
    """What Ollama's `/api/show` adds. It has the keys of the model's GGUF file."""
    facts = as_object(shown.get("model_info"))
    if not (architecture := as_text(facts.get("general.architecture"))):
        return retention
    keys = {key.removeprefix(f"{architecture}.").partition(".")[0] for key in facts}
    if keys.intersection(RECURRENT_KEYS) or as_count(facts.get(f"{architecture}.attention.sliding_window")):
        return replace(retention, checkpoints=profile.checkpoints)
    return replace(retention, rollback=ANY_DEPTH)


def as_measured(retention: Retention, profile: Profile, depth: int, *, resumed: bool) -> Retention:
    """A prompt left the one before `depth` tokens from its end, and the engine did or did not resume right there."""
    if not resumed:
        return replace(retention, checkpoints=profile.checkpoints, rollback=min(retention.rollback, depth // 2))
    rollback = max(retention.rollback, depth)
    return replace(retention, rollback=rollback, checkpoints=() if rollback >= ANY_DEPTH else retention.checkpoints)


def in_words(retention: Retention, profile: Profile) -> Resuming:
    if retention.capacity == 0:
        return Resuming(None, "The engine's prefix cache is off.")
    if retention.checkpoints:
        return _from_checkpoints(retention, profile)
    if retention.block_size and retention.block_size > 1:
        return Resuming("anywhere", f"The model resumes a cached prompt at any block of {retention.block_size} tokens.")
    if retention.rollback >= ANY_DEPTH or (retention.capacity and not retention.slots):
        return Resuming("anywhere", "The model resumes a cached prompt at any token.")
    if retention.rollback:
        text = f"The model resumes a cached prompt at any token, as seen up to {retention.rollback:,} tokens back."
        return Resuming("anywhere", text)
    return Resuming(None, "It is not yet known whether the model can resume a cached prompt at any token.")


def _from_checkpoints(retention: Retention, profile: Profile) -> Resuming:
    text = "The model resumes a cached prompt only from a checkpoint"
    if retention.rollback:
        text += f", or up to about {retention.rollback:,} tokens before its end"
    text += ", as models with recurrent layers or a sliding window do."
    if profile.places_checkpoints:
        text += " Warmfront places checkpoints where prompts branch."
    advice = {
        "llamacpp": "A slot keeps 32 checkpoints, so a long conversation may lose its first. If memory allows, start "
        "llama-server with --ctx-checkpoints 128, or for a sliding window with --swa-full.",
        "ollama": None if profile.places_checkpoints else "Upgrade to Ollama 0.30, where checkpoints can be placed.",
        "vllm": "If the model supports it, start vLLM with --mamba-cache-mode all, which saves each block's state.",
    }.get(profile.kind)
    return Resuming("checkpoints", text, advice)
