"""Gives a scripted engine a prefix cache, in which a character is a token."""

import json

from testkit.cache import FakeCache, render
from testkit.engine import DONE, chunk


def prompt_of(request):
    """Renders a request as one text, with the tools first, as some templates do."""
    tools = json.dumps(request["tools"]) if "tools" in request else ""
    return tools + render((message["role"], message["content"]) for message in request["messages"])


class CachingScript:
    """Use it as `engine.script`. It keeps the last `slots` prompts or, by default, all."""

    def __init__(self, slots=None, reports=True, count=lambda request: len(prompt_of(request)), on_cold=None):
        self._cache = FakeCache(slots=slots)
        self._reports = reports
        self._count = count
        self._on_cold = on_cold
        """Awaited before the answer to a long prompt that is mostly uncached."""
        self.reused = []
        """The true count for each request, reported or not."""
        self.tokens_read = 0

    def read(self, request):
        """Takes a request in, and returns its prompt and how much of that was cached."""
        prompt = prompt_of(request)
        cached = self._cache.read(prompt)
        self.reused.append(cached)
        self.tokens_read += len(prompt) - cached
        return prompt, cached

    async def __call__(self, call):
        prompt, cached = self.read(call.json)
        if self._on_cold and cached < len(prompt) / 2 and len(prompt) > 500:
            await self._on_cold()
        usage = {"prompt_tokens": self._count(call.json), "completion_tokens": 1}
        if self._reports:
            usage["prompt_tokens_details"] = {"cached_tokens": min(cached, usage["prompt_tokens"])}
        answer = chunk({"role": "assistant", "content": "Yes."}), chunk(finish="stop")
        await call.write(*answer, chunk(choices=[], usage=usage), DONE)
