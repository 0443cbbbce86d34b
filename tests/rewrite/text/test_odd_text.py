"""Half a surrogate pair, and a huge message, from the client to the engine."""

import json

import pytest

from proxy.model import wire
from proxy.model.body import RequestBody
from proxy.tokens.rendering import render_raw
from testkit.proxy import CHAT

RULES = "\n\n".join(f"Answer each question about shelf {number} with care, and be brief." for number in range(40))


def send(proxy, system, question):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    response = proxy.http.post(CHAT, content=json.dumps({"model": "m", "messages": messages}))
    assert response.status_code == 200
    return messages


@pytest.mark.parametrize("text", ["a \ud83d b", "\ude00\ud83d", "\\\ud83d", "\\ud83d \udc00", "\ud83d😀\ude00"])
def test_half_a_pair_survives_an_edit(text):
    raw = json.dumps({"kept": text, "edited": text}).encode()
    fields, exact = wire.parse(raw, stand_ins=True)
    assert exact
    sent = RequestBody(raw, fields).edited({"edited": fields["edited"] + "!"}).encode()
    assert json.loads(sent) == {"kept": text, "edited": text + "!"}
    assert json.loads(wire.encode(fields)) == json.loads(raw)
    assert not render_raw({"prompt": fields["kept"]}).exact


def test_a_clients_own_private_character_is_not_taken_for_half_a_pair():
    raw = '{"text":"\U0010f83d"}'.encode()
    fields, exact = wire.parse(raw, stand_ins=True)
    assert not exact
    assert json.loads(RequestBody(raw, fields).edited({"salt": "s"}).encode()) == {"text": "\U0010f83d", "salt": "s"}


def test_half_a_pair_arrives_unchanged_in_a_rewritten_prompt(proxy, engine):
    for turn in range(6):
        clock = f"Current time: 10:1{turn}"
        messages = send(proxy, f"{clock}\n\n{RULES} \ud83d.", f"{turn} Cut \ud83d off")
    *system, user = json.loads(engine.calls[-1].body)["messages"]
    assert user == messages[1]
    paragraphs = "\n\n".join(message["content"] for message in system).split("\n\n")
    assert paragraphs[0] != clock
    assert sorted(paragraphs) == sorted(messages[0]["content"].split("\n\n"))


@pytest.mark.parametrize(("paragraphs", "is_read"), [(60, True), (20_000, False)])
def test_a_huge_user_message_is_not_searched_for_a_template(start_proxy, engine, paragraphs, is_read):
    proxy = start_proxy(rewrite={"mode": "full"})
    fixed = "\n\n".join(f"Grade part {number} of the essay with care, and say why." for number in range(paragraphs))
    for turn in range(6):
        messages = send(proxy, "You grade essays.", f"Essay: 10{turn}\n\n{fixed}")
    assert (json.loads(engine.calls[-1].body)["messages"] != messages) is is_read
