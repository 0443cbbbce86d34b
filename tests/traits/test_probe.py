"""What the probe asks, and the verdict that answers lead to."""

import re
from pathlib import Path

import pytest

from proxy.store.records import RecordDecoder
from proxy.telemetry.metrics import Metrics
from proxy.traits.probe import Probe, ProbeScore, Verdict
from proxy.traits.questions import FIRST_TEXT, MOVED_TEXT, QUESTIONS
from proxy.traits.results import ProbeResult
from testkit.model_engine import attentive, forgetful

RECORDS = Path(__file__).parents[1] / "fixtures" / "records"


def run(answer):
    probe = Probe()
    while trial := probe.next_trial():
        probe.record(trial, answer(trial))
    return probe


def missing(count, position, topic):
    """A model that is wrong about the first so many questions of a topic in one position."""
    wrong = [question for question in QUESTIONS if question.topic == topic][:count]
    return lambda trial: "?" if trial.position == position and trial.question in wrong else trial.question.answer


def test_each_answer_stands_in_its_own_text_and_nowhere_else():
    for question in QUESTIONS:
        texts = {"first": FIRST_TEXT, "moved": MOVED_TEXT, "question": question.text}
        assert [name for name, text in texts.items() if re.search(rf"\b{question.answer}\b", text)] == [question.topic]


def test_a_model_that_reads_all_system_messages_passes():
    probe = run(lambda trial: attentive(trial.messages()))

    assert probe.verdict() is Verdict.PASSED
    assert sum(score.right for score in probe.scores()) == 3 * len(QUESTIONS)


def test_a_model_that_forgets_the_first_system_message_fails():
    probe = run(lambda trial: forgetful(trial.messages()))

    assert probe.verdict() is Verdict.FAILED
    assert ProbeScore("before-last", "first", right=0, asked=24) in probe.scores()


@pytest.mark.parametrize("position", ["second", "before-last"])
@pytest.mark.parametrize(("topic", "allowed"), [("first", 3), ("moved", 1)])
def test_one_answer_in_eight_may_be_lost(position, topic, allowed):
    assert run(missing(allowed, position, topic)).verdict() is Verdict.PASSED
    assert run(missing(allowed + 1, position, topic)).verdict() is Verdict.FAILED


@pytest.mark.parametrize(("topic", "size"), [("first", 24), ("moved", 12)])
def test_two_thirds_must_be_right_as_sent_and_only_those_are_asked_again(topic, size):
    enough = run(missing(size // 3, "as-sent", topic))

    assert enough.verdict() is Verdict.PASSED
    assert ProbeScore("second", topic, right=size * 2 // 3, asked=size * 2 // 3) in enough.scores()
    assert run(missing(size // 3 + 1, "as-sent", topic)).verdict() is Verdict.INCONCLUSIVE


@pytest.mark.parametrize("answer", ["", "<think>The text says {}", "<think>{}</think>Hm.", "{}0"])
def test_answers_that_prove_nothing_end_the_probe_after_five_questions(answer):
    probe = run(lambda trial: answer.format(trial.question.answer))

    assert probe.verdict() is Verdict.INCONCLUSIVE
    assert probe.scores() == (ProbeScore("as-sent", "moved", right=0, asked=5),)


def test_an_answer_counts_after_thinking_and_in_any_case():
    assert run(lambda trial: f"<think>\n</think>**{trial.question.answer.upper()}**").verdict() is Verdict.PASSED


def test_a_stored_result_of_version_1_opens():
    result = RecordDecoder(ProbeResult, Metrics()).open((RECORDS / "probe-v1.msgpack").read_bytes())

    assert result.verdict is Verdict.FAILED
    assert result.scores[:2] == (ProbeScore("as-sent", "moved", 12, 12), ProbeScore("as-sent", "first", 24, 24))
