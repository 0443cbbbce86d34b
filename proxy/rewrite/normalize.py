"""Edits that depend on the settings alone, so that they can come before the cache key."""

import re

from proxy.config.rewrite import RewriteOptions
from proxy.prompt.parts import Prompt

# A nonce may be glued to the text after it, so `key=value;` fields end it sooner than the line does.
_REST_OF_NONCE = r"(?:(?:[ \t]*[\w-]+=[^;\s]*;)+(?:[ \t]*[\w-]+=\S*(?=\s|$))?|[^\r\n]*)\s*"


class Normalizer:
    """Edits the texts of one request, and notes what it did."""

    def __init__(self, options: RewriteOptions) -> None:
        self._options = options
        self.actions: dict[str, None] = {}

    def edit(self, role: str, text: str) -> str:
        if role == "system":
            for nonce in self._options.nonces:
                text = self._note("nonce", text, _without(nonce, text))
        if self._options.trim:
            text = self._note("trim", text, text.rstrip() or text)
        if role in self._options.fold_case:
            text = self._note("fold-case", text, text.lower())
        return text

    def _note(self, action: str, before: str, after: str) -> str:
        if after != before:
            self.actions[action] = None
        return after


def may_need_edits(options: RewriteOptions, prompt: Prompt) -> bool:
    if options.trim or options.fold_case:
        return True
    return any(nonce in text for nonce in options.nonces for text in prompt.system)


def _without(nonce: str, text: str) -> str:
    """Drop each line that starts with the nonce."""
    return re.sub(rf"^{re.escape(nonce)}{_REST_OF_NONCE}", "", text, flags=re.MULTILINE) if nonce in text else text
