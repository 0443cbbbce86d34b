"""Checks that a tokenizer loads, and that it counts a prompt as the engine does."""

from typing import TYPE_CHECKING

from proxy.commands.bench.errors import Refused, printable
from proxy.commands.bench.exchange import EngineClient, chat
from proxy.commands.check.findings import Finding, fault, ok, warning
from proxy.tokens.ids import ID_BYTES
from proxy.tokens.rendering import render_chat

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

SYSTEM = "Answer briefly."
# Vocabularies that agree on plain English differ on these. The first only shows what the template adds.
SAMPLES = (
    "Read this.",
    "Read 1234567890, 31415926 and 2,048.50 in this.",
    "Read def parse_args(argv): return {k: v for k, v in zip(argv[::2], argv[1::2])} in this.",
    "Read Straßenbahnhaltestelle, привет, 你好世界 and ありがとう in this.",
)
SLACK = 1  # tokens, for engines whose own implementation of the right vocabulary cuts a word differently
OWN = "the hub name or folder of the model that the engine serves"


def load_tokenizer(source: str) -> "Tokenizer | Finding":
    from proxy.tokens.tokenizer import load

    try:
        return load(source)
    except Exception as error:  # the hub, the files and the template each have errors of their own
        fix = f"Give {OWN}. It needs a tokenizer.json, and a gated model needs HF_TOKEN."
        return fault(f"{source} did not load: {printable(str(error)).rstrip('.')}.", fix)


async def compare_tokenizer(caller: EngineClient, model: str, source: str, tokenizer: "Tokenizer") -> Finding:
    pair = f"The tokenizer {source} and the model {printable(model)}"
    fix = f"Set --tokenizer, or `tokenizer` under this model in `models`, to {OWN}."
    try:
        counts = [(await caller.send(chat(SYSTEM, sample), model)).usage.prompt or 0 for sample in SAMPLES]
    except Refused as refusal:
        return warning(f"{pair} were not compared. {refusal.cause}", "Only a model that chats needs a tokenizer.")
    if not all(counts):
        return warning(f"{pair} were not compared, as the engine reports no usage.", "Turn on its usage reports.")

    ours = [len(tokenizer.encode(sample)) // ID_BYTES for sample in SAMPLES]
    for own, theirs in zip(ours, counts, strict=True):
        own, theirs = own - ours[0], theirs - counts[0]
        if abs(own - theirs) > SLACK:
            return fault(f"{pair} do not match: a text of {theirs} tokens for the engine has {own} for it.", fix)
    try:
        rendered = render_chat(tokenizer, chat(SYSTEM, SAMPLES[0]).request, caller.engine.info.profile.rendering_rules)
    except Exception as error:  # a template is a program of the model's, and may raise anything
        return fault(f"{pair} have one vocabulary, but no chat can be written: {printable(str(error))}.", fix)
    ids = tokenizer.encode(rendered.text)
    if rendered.started and not ids.startswith(tokenizer.opening):
        ids = tokenizer.opening + ids
    if (whole := len(ids) // ID_BYTES) != counts[0]:
        return warning(
            f"{pair} differ in their chat templates: a chat of {counts[0]} tokens for the engine has {whole} for it.",
            "Counts are off by about that much. For exact ones, give the engine the model's own template.",
        )
    return ok(f"{pair} match.")
