"""`warmfront explain` estimates reading ahead."""

import json
import random
from itertools import cycle

import pytest

from proxy.commands.explain.log import Logged
from proxy.commands.explain.returned import with_returned_answers
from proxy.dialects.registry import CHAT
from testkit import prose
from testkit.commands import warmfront

TURNS = 12


def chat(sent, **fields):
    """`sent` makes the messages of a request from the history and the new message."""
    rng, history = random.Random(0), []
    for _ in range(TURNS):
        said = {"role": "user", "content": prose.sentence(rng)}
        yield {"model": "m", "messages": sent(history, said), **fields}
        history += [said, {"role": "assistant", "content": prose.paragraph(rng, 600)}]


def window(history, said):
    return [*history[-4:], said]


def retrieved(history, said):
    notes = prose.paragraph(random.Random(len(history)), 100)
    return [*history, {"role": "user", "content": f"{notes}\n\nAsk: {said['content']}"}]


@pytest.fixture
def explain(tmp_path):
    def run(requests, *flags, **options):
        (tmp_path / "log").write_text(json.dumps(list(requests)))
        return warmfront("explain", tmp_path / "log", *flags, **options).stdout

    return run


@pytest.mark.parametrize("sent", [window, retrieved])
@pytest.mark.parametrize("fields", [{}, {"options": {"num_ctx": 8192}}], ids=["openai", "ollama"])
def test_work_moves_into_the_pauses_and_is_not_called_saved(explain, sent, fields):
    report = json.loads(explain(chat(sent, **fields), "--json"))
    ahead, prefill = report["ahead"], report["after"]["prefill"]
    assert prefill == report["before"]["prefill"]
    assert ahead["waited"] < 0.45 * prefill
    assert prefill <= ahead["waited"] + ahead["read"] < 1.25 * prefill
    assert f"clients wait for {ahead['waited']:,} characters" in explain(chat(sent, **fields))


@pytest.mark.parametrize(
    ("requests", "env"),
    [
        (chat(lambda history, said: [*history, said]), {}),
        (chat(window, keep_alive=0), {}),
        (chat(window), {"WARMFRONT_AHEAD": "off"}),
    ],
)
def test_nothing_is_estimated_where_nothing_would_be_read(explain, requests, env):
    report = json.loads(explain(requests, "--json", env=env))
    assert report["ahead"] == {"waited": report["after"]["prefill"], "read": 0}


@pytest.mark.parametrize(("ahead", "is_read"), [("auto", False), ("on", True)])
def test_an_unknown_server_is_read_ahead_only_if_the_settings_say_so(explain, engine, ahead, is_read):
    report = json.loads(explain(chat(window), "--json", "--upstream", engine.url, env={"WARMFRONT_AHEAD": ahead}))
    assert (report["ahead"]["read"] > 0) == is_read


def test_the_work_for_a_conversation_that_ends_is_counted(explain):
    requests = list(chat(window))
    cut_short = [*requests, {"model": "m", "messages": [{"role": "user", "content": "Something else."}]}]
    read, more = (json.loads(explain(log, "--json"))["ahead"]["read"] for log in (requests, cut_short))
    assert more - read > 600  # the answer that stays in the window


def test_conversations_that_end_alike_each_get_their_own_answer():
    def request(*texts):
        roles = cycle(["user", "assistant"])
        return Logged({"messages": [{"role": next(roles), "content": text} for text in texts]}, CHAT)

    first, second = ("Tea?", "Which?", "Any."), ("Wine?", "Which?", "Any.")
    log = [request(*first), request(*second), request(*first, "Green.", "Good."), request(*second, "Red.", "Good.")]
    answers = [[message["content"] for message in returned] for _, returned in with_returned_answers(log)]
    assert answers == [["Green."], ["Red."], [], []]
