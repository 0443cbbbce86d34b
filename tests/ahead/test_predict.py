"""Predictions for each kind of client, against an engine that keeps every prompt."""

import json
import random
from itertools import count
from pathlib import Path

import pytest

from proxy.ahead.exchange import Exchange, answer_forms
from proxy.ahead.habits import Habits
from proxy.ahead.predict import LEAST_GAIN, Predictor
from proxy.conversations.linking import Conversations, Link
from proxy.dialects.registry import CHAT, DIALECTS, OLLAMA_CHAT
from proxy.engines.pacing import BUDGET_SECONDS, Budget
from proxy.engines.prefix_cache import as_read
from proxy.prompt.parts import AddContext, InsertSystem, Prompt, Rewrite, Scope, Tail, Turn
from proxy.prompt.prefixes import common_size, size_of
from proxy.prompt.template import LateSystem, TemplateShape
from testkit import prose
from testkit.engine import completion

TEMPLATE = TemplateShape()
SCOPE = Scope("t", "m")
WIRE = Path(__file__).parents[1] / "fixtures" / "wire"


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


SYSTEM = message("system", "You answer questions about a shop.")


class Simulation:
    def __init__(self, *, cautious=False, keeps=True, preview=lambda _: Rewrite(), template=TEMPLATE):
        self.predictor, self.conversations, self.held = Predictor(), Conversations(sees_all=True), [()]
        self.template = template
        self.cautious, self.keeps, self.preview = cautious, keeps, preview
        self.waited, self.ahead, self.missed = [], [], []

    def serve(self, messages, answer):
        request = {"messages": messages}
        prompt, reply = CHAT.prompt(request), completion("")
        reply["choices"][0]["message"] = answer
        parts, link = as_read(prompt, self.template), self.conversations.link(SCOPE, prompt)
        self.conversations.commit(SCOPE, prompt, link, None)
        self.missed.append(self._lacks(parts[:-2]))
        self.waited.append(self._lacks(parts))
        exchange = Exchange(SCOPE, CHAT, request, prompt, request, prompt, link, answer_forms(CHAT, request, reply))
        earlier = self.predictor.judge(exchange, self.template, lambda _: False)
        self.prediction = self.predictor.predict(
            exchange, self.template, self.preview, 0, earlier, cautious=self.cautious, keeps=self.keeps
        )
        self.held.append(self.prediction.held)
        self.ahead.append(0)
        for _, parts, *_ in self.prediction.prefixes if self.prediction.pays else ():
            if (lacks := self._lacks(parts)) >= LEAST_GAIN:
                self.ahead[-1] += lacks
                self.held.append(parts)

    def _lacks(self, parts):
        return size_of(parts) - max(common_size(parts, held) for held in self.held)

    def chat(self, turns, window=lambda history: history, sent=lambda text: [message("user", text)], **forms):
        """`window` gets the history with the new message. `given` and `kept` make the two forms of an answer."""
        rng, history = random.Random(1), []
        for _ in range(turns):
            said, text = prose.sentence(rng), prose.paragraph(rng, rng.randrange(200, 600))
            history.append(message("user", said))
            self.serve([SYSTEM, *window(history)[:-1], *sent(said)], forms.get("given", plain)(text))
            history.append(forms.get("kept", plain)(text))
        return self


def plain(text):
    return message("assistant", text)


def reasoned(text):
    return message("assistant", text, reasoning_content=f"Think: {text[::-1]}")


def by_size(history):
    starts = range(0, len(history), 2)
    return next(history[at:] for at in starts if sum(len(m["content"]) + 16 for m in history[at:]) <= 2500)


def with_note(history):
    return [*history[:-3], message("system", "Stay in character."), *history[-3:]] if len(history) > 3 else history


DOCUMENTS = random.Random(2)
CLIENTS = {
    "window by count": {"window": lambda history: history[-7:]},
    "window that opens with an answer": {"window": lambda history: history[-6:]},
    "window that keeps the first exchange": {"window": lambda history: history[:2] + history[2:][-5:]},
    "window that drops in steps": {"window": lambda history: history[max(len(history) - 5, 0) // 6 * 6 :]},
    "reasoning that stays behind": {"given": reasoned},
    "reasoning that comes back": {"given": reasoned, "kept": reasoned},
    "reasoning in the text": {"given": lambda text: plain(f"<think>Hm.</think>\n\n{text}")},
    "stripped answer": {"given": lambda text: plain(f" {text}\n")},
    "reminder": {"sent": lambda text: [message("user", f"{text}\n\nRemember to answer in English.")]},
    "retrieved text": {"sent": lambda text: [message("user", f"{prose.paragraph(DOCUMENTS, 500)}\n\nAsk: {text}")]},
    "reminder in a part": {
        "sent": lambda text: [message("user", [{"type": "text", "text": part} for part in ("<be brief>", text)])]
    },
}


@pytest.mark.parametrize("cautious", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_once_its_habit_is_seen_a_client_waits_only_for_its_new_message(client, cautious):
    assert Simulation(cautious=cautious).chat(20, **CLIENTS[client]).missed[12:] == [0] * 8


def test_a_message_of_retrieved_text_is_not_expected_back():
    def sent(text):
        return [message("system", prose.paragraph(DOCUMENTS, 500)), message("user", text)]

    [(request, *_)] = Simulation().chat(4, sent=sent).prediction.prefixes
    assert [m["role"] for m in request["messages"]] == ["system", *["user", "assistant"] * 4, "user"]


def test_a_note_that_keeps_its_depth_is_left_out():
    [(request, *_)] = Simulation().chat(6, window=with_note).prediction.prefixes
    assert [m["role"] for m in request["messages"]] == ["system", *["user", "assistant"] * 6, "user"]


def test_a_window_by_size_is_mostly_foreseen():
    assert sum(map(bool, Simulation().chat(50, window=by_size).missed[10:])) <= 4


def test_text_that_goes_with_the_new_message_is_not_read():
    def preview(prompt):
        return Rewrite((InsertSystem(0, "Own."), InsertSystem(len(prompt.turns) - 1, "09:30"), AddContext("09:30")))

    [(request, *_)] = Simulation(preview=preview).chat(1).prediction.prefixes
    assert request["messages"][1] == message("system", "Own.")
    assert "09:30" not in json.dumps(request)


def random_history(rng, _):
    return [SYSTEM, *(message(("user", "assistant")[at % 2], prose.paragraph(rng, 200)) for at in range(5))]


def random_application(rng, _):
    return [message("system", prose.paragraph(rng, 200)), message("user", prose.sentence(rng))]


def random_choice_of_turns(rng, history):
    earlier = [history[at : at + 2] for at in range(0, len(history) - 2, 2)]
    chosen = [one for pair in rng.sample(earlier, min(len(earlier), rng.randrange(1, 6))) for one in pair]
    return [SYSTEM, *chosen, *history[-2:], message("user", prose.sentence(rng))]


def random_window(rng, history):
    return [SYSTEM, *history[-2 * rng.randrange(1, 8) :], message("user", prose.sentence(rng))]


@pytest.mark.parametrize("keeps", [False, True])
@pytest.mark.parametrize("client", [random_history, random_application, random_choice_of_turns, random_window])
def test_unpredictable_histories_soon_cost_the_engine_under_5_percent(client, keeps):
    rng, simulation, history = random.Random(3), Simulation(keeps=keeps), []
    for _ in range(100):
        messages, answer = client(rng, history), plain(prose.paragraph(rng, 400))
        simulation.serve(messages, answer)
        history += [messages[-1], answer]
    assert sum(simulation.ahead[50:]) < 0.05 * sum(simulation.waited[50:])


def test_an_application_that_becomes_predictable_is_read_ahead_again():
    rng, simulation = random.Random(4), Simulation(keeps=False)
    for _ in range(30):
        simulation.serve(random_history(rng, []), plain(prose.paragraph(rng, 400)))
    assert not simulation.prediction.pays
    assert simulation.chat(12).missed[-1] == 0


def test_reasoning_is_expected_back_within_a_run_of_tool_calls_and_not_after_it():
    rng, simulation, history = random.Random(5), Simulation(), [SYSTEM]
    for run in range(4):
        history.append(message("user", prose.sentence(rng)))
        for step in range(3):
            call = {"id": f"{run}.{step}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
            answer = reasoned(prose.paragraph(rng, 300)) | ({"tool_calls": [call]} if step < 2 else {})
            simulation.serve(list(history), answer)
            history += [answer, message("tool", prose.paragraph(rng, 300), tool_call_id=call["id"])][: 1 + (step < 2)]
        history = [{name: one[name] for name in one if name != "reasoning_content"} for one in history]
    assert simulation.missed[3] > 1000
    assert simulation.missed[4:] == [0] * 8


@pytest.mark.parametrize("stays", [False, True])
def test_a_history_is_read_under_the_reminders_that_the_template_gathers_at_the_top(stays):
    rng, history = random.Random(6), [SYSTEM]
    simulation = Simulation(template=TemplateShape(late_system=LateSystem.GATHERED))
    for _ in range(8):
        said, reminder = message("user", prose.sentence(rng)), message("system", "Remember to be brief.")
        simulation.serve([*history, said, reminder], answer := plain(prose.paragraph(rng, 400)))
        history += [said, *[reminder] * stays, answer]
    assert simulation.missed[3:] == [0] * 5


def test_after_a_loss_nothing_is_destroyed_until_predictions_are_right_again():
    simulation, trusted = Simulation(), []
    rng, history = random.Random(7), []
    for window in [4] * 6 + [6] + [4] * 7:
        history.append(message("user", prose.sentence(rng)))
        simulation.serve([SYSTEM, *history[-window - 1 :]], answer := plain(prose.paragraph(rng, 400)))
        history.append(answer)
        trusted.append(simulation.prediction.score.may_destroy)
    assert (trusted[5], trusted[6], trusted[8], trusted[-1]) == (True, False, False, True)


@pytest.mark.parametrize("engine", ["llamacpp", "ollama"])
@pytest.mark.parametrize(
    "name", ["chat", "tool_call", "messages", "messages_tool_call", "responses", "responses_tool_call"]
)
def test_a_recorded_answer_is_followed_by_a_placeholder_of_the_right_kind(engine, name):
    route = name.split("_")[0].replace("tool", "chat")
    dialect = next(dialect for dialect in DIALECTS.values() if dialect.name == route)
    request = json.loads((WIRE / engine / f"{name}.request.json").read_text())
    request = request.get("body", request)
    answer = json.loads((WIRE / engine / f"{name}.response.txt").read_text().partition("\n\n")[2])
    prompt = dialect.prompt(request)
    answers = answer_forms(dialect, request, answer)
    exchange = Exchange(SCOPE, dialect, request, prompt, request, prompt, Link(1, 1), answers)
    prediction = Predictor().predict(exchange, TEMPLATE, lambda _: Rewrite(), 0, None, cautious=False, keeps=True)
    turns = dialect.prompt(prediction.prefixes[0].request).turns
    assert turns[: len(prompt.turns)] == prompt.turns
    assert (turns[len(prompt.turns)].role, turns[-1].role) == ("assistant", "tool" if "tool" in name else "user")


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/v1/chat/completions", {"web_search_options": {}}),
        ("/v1/chat/completions", {"input_ids": [1]}),
        ("/v1/responses", {"previous_response_id": "r"}),
        ("/v1/responses", {"tools": [{"type": "mcp"}]}),
        ("/v1/messages", {"tools": [{"type": "web_search_20250305"}]}),
        ("/api/chat", {"keep_alive": 0}),
    ],
)
def test_a_request_with_effects_has_no_form_that_only_reads(path, fields):
    dialect = next(dialect for dialect in (*DIALECTS.values(), OLLAMA_CHAT) if dialect.path == path)
    request = {"messages": [message("user", "Hello")], "input": "Hello"}
    assert dialect.prefill_only(request)["stream"] is False
    assert dialect.prefill_only(request | fields) is None


def test_the_budget_is_half_of_the_time():
    budget = Budget(0)
    budget.spend(BUDGET_SECONDS + 5, 0)
    assert [budget.left(now) for now in (0, 10, 30, 1000)] == [-5, 0, 10, BUDGET_SECONDS]


def test_many_messages_without_an_answer_are_not_compared_each_with_each():
    class Counted(str):
        __slots__ = ()
        __hash__ = str.__hash__

        def __eq__(self, other):
            next(comparisons)
            return str.__eq__(self, other)

    def said(*after):
        return Prompt((), (), [*(Turn("user", Counted(f"Line {number}")) for number in range(300)), *after], Tail.USER)

    comparisons, request = count(), {"messages": [message("user", turn.text) for turn in said().turns]}
    answers = answer_forms(CHAT, request, completion("Yes."))
    exchange = Exchange(SCOPE, CHAT, request, said(), request, said(), Link(0, 0), answers)
    Habits().learn(exchange, said(Turn("assistant", "Yes."), Turn("user", "Go on.")))
    assert 300 <= next(comparisons) < 3000
