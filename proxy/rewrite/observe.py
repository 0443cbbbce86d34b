"""The first step for a request: find the applications of its texts, and give them samples."""

from collections.abc import Iterator
from dataclasses import dataclass

from proxy.config.rewrite import Approval
from proxy.conversations.linking import Link
from proxy.prompt.parts import PIECE_BREAK, Address, Prompt, Scope, digest_of, last_said
from proxy.rewrite.knowledge import Knowledge, ParseCache, Parsed
from proxy.rewrite.layout import Marks
from proxy.rewrite.learn.applications import Application, Applications
from proxy.rewrite.learn.samples import PromptHead, Sample
from proxy.rewrite.ordering import Forwarding
from proxy.rewrite.policy import Permissions, Place, Policy, closed_places

MAX_TEXT = 2_000_000  # characters
MIN_TEMPLATE, MAX_TEMPLATE = 400, 64_000  # in a longer message, a template is too small a share to be worth the work


@dataclass(slots=True)
class Text:
    """The system text of a request, or its long user message."""

    head: PromptHead
    digest: int
    """Of the text and the tools."""
    parsed: Parsed
    permissions: Permissions
    applications: Applications
    application: Application | None
    sample: Sample | None = None
    nearest: PromptHead | None = None
    """The head that its conversation had, or else its application."""

    @property
    def marks(self) -> Marks:
        return self.parsed.marks(self.application.layout) if self.application else {}


@dataclass(slots=True)
class Observation:
    scope: Scope
    prompt: Prompt
    policy: Policy
    known: Knowledge
    link: Link[Forwarding]
    closed: frozenset[Place]
    system: Text
    template_at: Address | None
    template: Text | None
    no_store: bool = False

    @property
    def texts(self) -> Iterator[Text]:
        yield self.system
        if self.template:
            yield self.template


def system_text_of(prompt: Prompt) -> str:
    """Empty if it is too long to be rewritten."""
    return prompt.system_text if len(prompt.system_text) <= MAX_TEXT else ""


def observe(
    scope: Scope,
    prompt: Prompt,
    policy: Policy,
    approvals: dict[str, Approval],
    known: Knowledge,
    link: Link[Forwarding],
    cache: ParseCache,
) -> Observation:
    """This changes nothing that is known."""

    def text_of(head: PromptHead, digest: int, applications: Applications) -> Text:
        parsed = cache.text(scope, head.text)
        application = _application_of(head, parsed, applications, known.revision)
        permissions = Permissions.for_text(head.text, approvals, policy)
        return Text(head, digest, parsed, permissions, applications, application)

    closed = closed_places(prompt, continues=bool(link.previous) and not known.uses_stored_turns)
    head = PromptHead(system_text_of(prompt), cache.tools(scope, prompt), prompt.first_message)
    system, template = text_of(head, prompt.system_digest ^ prompt.tools_digest, known.systems), None
    if (at := _template_at(prompt, link)) and at.turn is not None:
        pieces, before = prompt.pieces_of(at.turn), prompt.chain[at.turn - 1] if at.turn else 0
        head = PromptHead(pieces[at.piece], before=digest_of("".join(pieces[: at.piece]), before ^ system.digest))
        template = text_of(head, digest_of(head.text, 1), known.templates)
    return Observation(scope, prompt, policy, known, link, closed, system, at, template)


def take_samples(seen: Observation, earlier: PromptHead | None) -> None:
    """`earlier` is the head that the conversation had."""
    system, prompt = seen.system, seen.prompt
    if system.head.text or prompt.tools:
        is_steady = seen.link.same_head and system.application is not None and bool(system.application.samples)
        _add(system, None if is_steady else _system_sample(seen, earlier if seen.link.certain else None))
        if is_steady and system.application:
            latest = system.application.samples[-1]
            latest.steady_steps += 1
            latest.steady_turns += prompt.turns[last_said(prompt.turns)].role == "user"
    system.nearest = earlier or system.nearest
    if seen.template and seen.link.previous is None:
        _add(seen.template, Sample(seen.template.head, seen.link.conversation))


def _add(text: Text, sample: Sample | None) -> None:
    application = text.application = text.application or text.applications.start(text.head, text.parsed.outline)
    application.requests += 1
    text.nearest = application.samples[-1].head if application.samples else None
    if sample:
        text.sample = sample
        application.add(sample, text.parsed.outline)


def _application_of(head: PromptHead, parsed: Parsed, applications: Applications, revision: int) -> Application | None:
    key = id(applications), head.tools.names
    name, found_at = parsed.applications.get(key, ("", -1))
    application = (applications.get(name) if found_at == revision else None) or applications.find(head, parsed.outline)
    if application:
        parsed.applications = {key: (application.name, revision)}
    return application


def _template_at(prompt: Prompt, link: Link[Forwarding]) -> Address | None:
    """The longest text of the message that opens a conversation. Later ones come after a prefix of their own."""
    if link.previous:
        at = link.previous.forwarded.ordering.template_at
        turn, pieces = (at[0], [at[1]]) if at else (-1, [])
    else:
        turn = len(prompt.turns) + last_said(prompt.turns)
        pieces = list(range(len(prompt.pieces_of(turn)))) if prompt.turns else []
    texts = prompt.pieces_of(turn) if 0 <= turn < len(prompt.turns) else ()
    fitting = [at for at in pieces if at < len(texts) and MIN_TEMPLATE <= len(texts[at]) <= MAX_TEMPLATE]
    piece = max(fitting, key=lambda at: len(texts[at]), default=None)
    return None if piece is None or PIECE_BREAK in texts[piece] else Address(turn, piece)


def _system_sample(seen: Observation, earlier: PromptHead | None) -> Sample:
    prompt, link, turns = seen.prompt, seen.link, seen.prompt.turns
    sizes = prompt.turn_sizes()
    read = changed_at = user_at = 0
    if link.previous and link.exact:
        # The engine also holds the answer to the earlier request, which comes back as the first of the new turns.
        read = next((at for at in range(link.new_from, len(sizes)) if turns[at].role != "assistant"), 0)
        anchor = min(link.previous.changed_at, link.new_from - 1)
        changed_at = anchor + (turns[anchor].role != "user")
        user_at = next((at for at in range(anchor, -1, -1) if turns[at].role == "user"), 0)
    elif len(sizes) > 1:  # examples that many conversations open with
        read = changed_at = user_at = min(seen.known.turns.first_new(prompt), len(sizes) - 1)
    return Sample(
        seen.system.head,
        seen.link.conversation,
        earlier,
        seen.closed,
        ends_with_result=bool(turns) and turns[last_said(turns)].role == "tool",
        history=sum(sizes[:read]),
        since_change=sum(sizes[changed_at:read]),
        since_user=sum(sizes[user_at:read]),
        new=sum(sizes[read:]),
    )
