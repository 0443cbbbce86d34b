"""The rewriter without its waits: observe a request, take over what reviews find, plan, and remember."""

from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from proxy.config.rewrite import Approval
from proxy.conversations.linking import Conversations, LastRequest, Link
from proxy.prompt.parts import Prompt, Rewrite, Scope, last_said
from proxy.prompt.template import ToolsAt
from proxy.rewrite.causes import Loss, system_loss, tools_loss
from proxy.rewrite.choose import choose, head_digest
from proxy.rewrite.edits import rewrite_of
from proxy.rewrite.knowledge import Knowledge, ParseCache, Scopes
from proxy.rewrite.layout import Rate
from proxy.rewrite.learn.applications import Application
from proxy.rewrite.learn.review import Review, ReviewResult, conduct
from proxy.rewrite.learn.samples import PromptHead
from proxy.rewrite.observe import Observation, Text, observe, take_samples
from proxy.rewrite.ordering import AS_SENT, TOOLS_AS_SENT, Forwarding, Ordering
from proxy.rewrite.policy import Permissions, Policy
from proxy.rewrite.prefill import BLOCK
from proxy.rewrite.results import letters_of
from proxy.rewrite.suggestions import Suggestion, open_suggestions, results_proposal

Approvals = dict[str, Approval]
WEIGH_EVERY = 16  # requests


class Plan(Struct, frozen=True):
    rewrite: Rewrite
    seen: Observation | None = None
    """None if the rewriter failed, and the request goes on as it came."""
    forwarding: Forwarding = Forwarding()
    applied: bool = True
    """False in observe mode."""

    @property
    def link(self) -> Link[Forwarding] | None:
        """With the application of its system text, or else of its template."""
        if self.seen is None:
            return None
        own = self.seen.system.application or (self.seen.template and self.seen.template.application)
        return replace(self.seen.link, application=own.name, title=own.title) if own else self.seen.link


class Planner:
    def __init__(self, *, sees_all: bool = True) -> None:
        """`sees_all` is false for one of several replicas."""
        self.scopes = Scopes()
        self.conversations = Conversations[Forwarding](sees_all=sees_all)
        self.parsed = ParseCache()

    def step(self, scope: Scope, prompt: Prompt, policy: Policy, approvals: Approvals, now: float) -> Plan:
        """All steps in a row, for a request that an engine accepts. It blocks while it reviews."""
        seen = self.observe(scope, prompt, policy, approvals, self.conversations.link(scope, prompt), now)
        for text, review in self.due_reviews(seen):
            self.conclude(seen, text, review, conduct(review))
        self.accept(plan := self.plan(seen))
        return plan

    def observe(
        self, scope: Scope, prompt: Prompt, policy: Policy, approvals: Approvals, link: Link[Forwarding], now: float
    ) -> Observation:
        known = self.scopes.enter(scope)
        known.last_used, known.policy = now, policy
        known.uses_stored_turns |= prompt.stored is True
        seen = observe(scope, prompt, policy, approvals, known, link, self.parsed)
        take_samples(seen, self._earlier_head(seen))
        _note_respelled_result(seen)
        return seen

    def due_reviews(self, seen: Observation) -> list[tuple[Text, Review]]:
        due = []
        for text in seen.texts:
            if text.application and text.sample and (review := text.application.due_review(seen.policy, text.marks)):
                due.append((text, review))
        return due

    def conclude(self, seen: Observation, text: Text, review: Review, result: ReviewResult) -> None:
        if (application := text.application) is None:
            return
        if result.outliers:
            text.applications.split(application, result.outliers)
            seen.known.revision += 1
        elif application.conclude(review, result):
            seen.known.revision += 1
            if application.layout.acts or application.retired:
                seen.known.news.add(application.name)

    def plan(self, seen: Observation) -> Plan:
        ordering, system = choose(seen)
        rewrite = rewrite_of(seen.prompt, ordering, system, seen.policy)
        if loss := _first_loss(seen):
            rewrite = replace(rewrite, cause=loss.cause.value, cause_at=loss.at)
        return Plan(rewrite, seen, _forwarding(seen, ordering, head_digest(system)))

    def preview(self, scope: Scope, prompt: Prompt, policy: Policy, approvals: Approvals) -> Rewrite:
        """The rewrite that a conversation's next request will get, given its last texts. Nothing is learned."""
        known, link = self.scopes.get(scope) or Knowledge(), self.conversations.link(scope, prompt)
        seen = observe(scope, prompt, policy, approvals, known, link, self.parsed)
        has_just_changed = link.previous is not None and link.previous.changed_at == link.previous.turns - 1
        return rewrite_of(prompt, *choose(seen, will_change=has_just_changed), policy)

    def revision(self, scope: Scope) -> int:
        known = self.scopes.get(scope)
        return known.revision if known else 0

    def accept(self, plan: Plan, *, as_sent: bool = False) -> LastRequest[Forwarding] | None:
        """Remember how the request was forwarded."""
        if (seen := plan.seen) is None or self.scopes.get(seen.scope) is not seen.known:  # purged meanwhile
            return None
        forwarding, known = Forwarding() if as_sent else plan.forwarding, seen.known
        known.orders[seen.system.digest] = forwarding.ordering.system, forwarding.ordering.tools
        if seen.template and forwarding.ordering.template != AS_SENT:
            known.orders[seen.template.digest] = forwarding.ordering.template, TOOLS_AS_SENT
        known.accepted += 1
        if known.accepted % WEIGH_EVERY == 1 or any(len(text.head.text) > 1 << 16 for text in seen.texts):
            self.scopes.weigh(seen.scope, known)
        return self.conversations.commit(seen.scope, seen.prompt, seen.link, forwarding)

    def refuse(self, plan: Plan) -> None:
        """Take back what a request has taught that no engine accepted."""
        if (seen := plan.seen) is None:
            return
        for text in seen.texts:
            if text.application and text.sample:
                text.applications.withdraw(text.application, text.sample)
            if not (text.application and text.application.samples):
                self.parsed.drop(seen.scope, text.head)
        if not seen.known.accepted and not any(True for _ in seen.known):
            self.scopes.drop(seen.scope)

    def suggestions(self, scope: Scope, application: Application, approvals: Approvals) -> Iterator[Suggestion]:
        """Those that are open. In the mode `full`, none is."""
        proposals = [*application.proposals, *filter(None, [application.respelled])]
        known = self.scopes.get(scope)
        if proposals and application.samples and known:
            permissions = Permissions.for_text(application.samples[-1].head.text, approvals, known.policy)
            yield from open_suggestions(scope, proposals, permissions)

    def forget(self, covers: Callable[[Scope], bool]) -> None:
        for holder in (self.scopes, self.conversations, self.parsed):
            holder.forget(covers)

    def expire(self, before: float) -> None:
        """Forget the scopes that have had no request since then."""
        if idle := {scope for scope, known in self.scopes if known.last_used < before}:
            self.forget(idle.__contains__)

    def _earlier_head(self, seen: Observation) -> PromptHead | None:
        previous, head = seen.link.previous, seen.system.head
        if previous is None or seen.link.same_head:
            return None
        text = self.conversations.earlier_text(seen.scope, seen.link) if head.text else ""
        tools = self.parsed.recall_tools(seen.scope, previous.tools)
        if text is None or tools is None or (application := seen.system.application) is None:
            return None
        # An agent that takes over a conversation is another application.
        earlier, parsed = PromptHead(text, tools, head.first_message), self.parsed.text(seen.scope, text)
        is_alike = parsed is seen.system.parsed and tools is head.tools
        return earlier if is_alike or application.has_sent(earlier, parsed.outline) else None


def _first_loss(seen: Observation) -> Loss | None:
    """The loss that comes first in the prompt as the engine reads it. Call it once for each request."""
    system, previous = seen.system, seen.link.previous
    in_turns = seen.known.turns.loss(seen.prompt, seen.link, is_template=_has_fixed_text_last(seen.template))
    if seen.link.same_head or (previous is None and system.digest in seen.known.orders):
        return in_turns
    in_tools = tools_loss(system.head.tools, system.nearest.tools) if system.nearest else None
    earlier = system.nearest.text if system.nearest else ""
    is_known = system.head.text == earlier or (previous and previous.systems[-1] == seen.prompt.system_digest)
    if is_known or (in_tools and seen.policy.template.tools is ToolsAt.FIRST):
        return in_tools or in_turns
    parts = system.application.layout.parts if system.application else {}
    is_volatile = any(key in parts and parts[key].rate is not Rate.RARE for key in system.marks)
    return system_loss(system.head.text, earlier, is_volatile=is_volatile)


def _has_fixed_text_last(template: Text | None) -> bool:
    if template is None or template.application is None or len(template.application.samples) < 2:
        return False
    spans = [span for own in template.marks.values() for span in own]
    behind = len(template.head.text) - min(spans, default=(len(template.head.text),))[0]
    return behind - sum(end - start for start, end in spans) >= 2 * BLOCK


def _note_respelled_result(seen: Observation) -> None:
    """Notes it if the result that the earlier request ended with has come back with its keys in another order."""
    link, application = seen.link, seen.system.application
    if application is None or link.previous is None or link.exact or not link.previous.forwarded.result[0]:
        return
    turn = seen.prompt.turns[link.new_from - 1]
    if letters_of(turn) == link.previous.forwarded.result[0] and turn.digest() != link.previous.forwarded.result[1]:
        sizes = seen.prompt.turn_sizes()
        first = next(at for at, own in enumerate(seen.prompt.turns) if letters_of(own))
        figures = sum(sizes[first:]), sum(sizes[first : link.new_from])
        outline = seen.system.parsed.outline
        application.respelled = results_proposal(application.respelled, outline, application.layout, *figures)
        application.has_news = True


def _forwarding(seen: Observation, ordering: Ordering, head: int) -> Forwarding:
    last = seen.prompt.turns[last_said(seen.prompt.turns)] if seen.prompt.turns else None
    result = (letters, last.digest()) if last and (letters := letters_of(last)) else (0, 0)
    return Forwarding(ordering, head, seen.template.digest if seen.template else 0, result)
