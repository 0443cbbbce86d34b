"""The rewriting step of a miss: ask the rewriter what to change, and tell it whether the engine accepted."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

from msgspec import Struct

from proxy.conversations.linking import Link
from proxy.engines.engine import Engine
from proxy.model.dialect import Changes
from proxy.model.outcome import UpstreamTrace
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Prompt
from proxy.rewrite.planner import Plan
from proxy.rewrite.service import Rewriter
from proxy.rewrite.views import facts_of


class RewrittenPrompt(Struct, frozen=True):
    """A prompt after its rewrite. With the defaults it is the prompt as it was parsed."""

    prompt: Prompt | None
    changes: Changes = {}
    """The fields of the body that the rewrite sets."""
    actions: tuple[str, ...] = ()
    """The names of the edits, for the header, the log and the metrics."""
    link: Link[Any] | None = None
    """None where nothing is learned, as in the mode `off`."""


class RewriteStep:
    """Serves one request. Call `apply`, then `accepted` if the engine answers 200, and in every case `close`."""

    __slots__ = ("_plan", "_rewriter")

    def __init__(self, rewriter: Rewriter) -> None:
        self._rewriter = rewriter
        self._plan: Plan | None = None  # set until the rewriter has been told the result

    async def apply(self, parsed: ParsedRequest, engines: Sequence[Engine], trace: UpstreamTrace) -> RewrittenPrompt:
        """Rewrite the prompt for these engines. In observe mode, only record what would have changed."""
        scope, mode, prompt, dialect = parsed.scope, parsed.mode, parsed.prompt, parsed.dialect
        if prompt is None or dialect is None or mode == "off":
            return RewrittenPrompt(prompt)
        started = perf_counter()
        self._plan = await self._rewriter.plan(scope, mode, prompt, engines, no_store=parsed.head.no_store)
        rewrite, link = self._plan.rewrite, self._plan.link
        rewritten = RewrittenPrompt(prompt, link=link)
        trace.cause, trace.cause_at = rewrite.cause, rewrite.cause_at
        if self._plan.seen:
            trace.prompt = facts_of(self._plan.seen, self._plan.forwarding.ordering.system)
        if mode == "observe":
            trace.observed = rewrite.actions
        elif rewrite.actions and (changes := dialect.apply(parsed.body.fields, rewrite)):
            rewritten = RewrittenPrompt(prompt.after(rewrite), changes, rewrite.actions, link)
        trace.steps["rewrite"] = perf_counter() - started
        return rewritten

    def accepted(self, *, as_sent: bool) -> None:
        """The engine answered 200. `as_sent` means that the rewrite was refused and the original went instead."""
        plan, self._plan = self._plan, None
        if plan is not None:
            self._rewriter.accepted(plan, as_sent=as_sent)

    def close(self) -> None:
        """Give up the plan if no engine accepted the request. The rewriter learns nothing from it."""
        plan, self._plan = self._plan, None
        if plan is not None:
            self._rewriter.refused(plan)
