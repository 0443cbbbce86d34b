"""A call is weighed against what it destroys."""

from dataclasses import replace

import pytest

from proxy.ahead.backlog import Backlog
from proxy.ahead.exchange import Exchange, answer_forms
from proxy.ahead.forecast import Forecast, Target
from proxy.config.models import ModelOptions
from proxy.conversations.linking import Conversations
from proxy.dialects.registry import CHAT
from proxy.engines.info import Retention
from proxy.engines.prefix_cache import PrefixCache, Sender, as_read
from proxy.engines.profiles import LLAMACPP, OLLAMA
from proxy.model.body import RequestBody
from proxy.model.request import ParsedRequest, RequestHead, Tenant
from proxy.prompt.parts import Rewrite, Scope
from proxy.prompt.template import TemplateShape
from testkit.engine import completion

SCOPE, TEMPLATE = Scope("t", "m"), TemplateShape()
RULES = "You answer questions about a shop.\n" * 100


class Engine:
    def __init__(self, retention):
        self.cache, self.conversations = PrefixCache(retention), Conversations(sees_all=True)
        self.now = 0
        self.backlog = Backlog(lambda _: self.cache)
        self.forecast = Forecast(lambda _: lambda _: Rewrite(), lambda _: 0)

    def serve(self, said, answer):
        self.now += 1
        request = {"messages": [{"role": "system", "content": RULES}, {"role": "user", "content": said}]}
        prompt = CHAT.prompt(request)
        parsed = ParsedRequest(RequestHead("POST", "", "", {}), RequestBody(b""), Tenant("t"), SCOPE, ModelOptions())
        link, answers = self.conversations.link(SCOPE, prompt), answer_forms(CHAT, request, completion(answer))
        target = Target("m", "m", TEMPLATE, False, self.cache.insert(as_read(prompt, TEMPLATE))[0])
        exchange = Exchange(SCOPE, CHAT, request, prompt, request, prompt, link, answers)
        return self.forecast.take(self.backlog, parsed, exchange, target, self.now)

    def pause(self):
        """Returns the jobs that were read."""
        read = []
        while job := self.backlog.next(self.now):
            read.append(job)
            self.backlog.advance(job, self.cache.insert(job.prefix.parts, filler=0)[0], job.size, 0)
            assert len(read) < 5
        return read


@pytest.mark.parametrize("said", [100, 1000, 2000])
def test_an_earlier_conversation_neither_overwrites_nor_hides_the_latest(said):
    engine = Engine(replace(LLAMACPP.retention, slots=4))
    engine.serve("A. " * said, "Yes. " * 100)
    engine.pause()
    latest = engine.serve("B. " * said, "No. " * 100)
    assert engine.pause() == [latest]


def test_a_long_conversation_is_not_brought_back_over_the_new_chat_that_followed_it():
    engine = Engine(replace(LLAMACPP.retention, slots=4))
    engine.serve("A. " * 900, "Yes. " * 20)
    engine.pause()
    engine.serve("B. " * 100, "No. " * 20)
    assert [job.prediction.exchange.prompt.turns[0].text[0] for job in engine.pause()] in ([], ["B"])


def test_a_prefix_is_read_though_another_conversation_once_had_it():
    engine = Engine(Retention())
    job = engine.serve("A.", "Yes. " * 100)
    engine.cache.insert(job.prefix.parts, Sender(Scope("another", "m")))
    assert engine.pause() == [job]


def test_a_small_gain_does_not_risk_a_long_conversation_until_a_call_was_seen_to_be_reused():
    engine = Engine(LLAMACPP.retention)
    job = engine.serve("A. " * 10_000, "Yes. " * 50)
    assert engine.pause() == []
    job.prediction.score.count_reuse(was_reused=True)
    assert engine.pause() == [job]


def test_nothing_is_read_after_the_engine_has_shown_a_loss():
    engine = Engine(LLAMACPP.retention)
    engine.serve("A.", "Yes. " * 100).prediction.score.count_reuse(was_reused=False)
    assert engine.pause() == []


def test_an_engine_that_resumes_only_from_its_end_is_left_at_the_end_of_a_fixed_prefix():
    engine = Engine(replace(OLLAMA.retention, checkpoints=OLLAMA.checkpoints))
    for number in range(4):
        engine.serve(f"{number} is the ticket.", "Yes.")
        engine.pause()
    request = {"messages": [{"role": "system", "content": RULES}, {"role": "user", "content": "Another."}]}
    assert engine.cache.match(as_read(CHAT.prompt(request), TEMPLATE)).size > len(RULES)
