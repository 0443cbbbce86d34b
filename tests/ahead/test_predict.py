"""Predictions for each kind of client, against an engine that keeps every prompt."""

import json
import random
import weakref
from itertools import count
from pathlib import Path

import pytest

from proxy.ahead.exchange import Exchange, answer_forms
from proxy.ahead.habits import Habits
from proxy.ahead.predict import LEAST_GAIN, Predictor
from proxy.ahead.prefix import shared_size, size_of
from proxy.ahead.steps import cut
from proxy.dialects.registry import CHAT, DIALECTS, OLLAMA_CHAT
from proxy.engines.pacing import BUDGET_SECONDS, Budget
from proxy.prompt.parts import AddContext, InsertSystem, Rewrite, Scope, Turn
from proxy.prompt.template import TemplateShape, ToolsAt
from testkit import prose
from testkit.engine import completion

TEMPLATE = TemplateShape()
WIRE = Path(__file__).parents[1] / "fixtures" / "wire"


def message(role, content, **fields):
    return {"role": role, "content": content, **fields}


SYSTEM = message("system", "You answer questions about a shop.")


class Simulation:
    def __init__(self, *, cautious=False, keeps=True, preview=lambda _: Rewrite()):
        self.predictor, self.held = Predictor(), [()]
        self.cautious, self.keeps, self.preview = cautious, keeps, preview
        self.waited, self.ahead, self.missed = [], [], []

    def serve(self, messages, answer):
        request = {"messages": messages}
        prompt, reply = CHAT.prompt(request), completion("")
        reply["choices"][0]["message"] = answer
        parts = prompt.in_engine_order(TEMPLATE)
        self.missed.append(self._lacks(parts[:-1]))
        self.waited.append(self._lacks(parts))
        exchange = Exchange(Scope("t", "m"), CHAT, request, prompt, prompt, answer_forms(CHAT, request, reply))
        self.predictor.judge(exchange, TEMPLATE, lambda _: False)
        self.prediction = self.predictor.predict(
            exchange, TEMPLATE, self.preview, 0, cautious=self.cautious, keeps=self.keeps
        )
        self.held.append(self.prediction.held)
        self.ahead.append(0)
        for _, parts, _ in self.prediction.prefixes if self.prediction.pays else ():
            if (lacks := self._lacks(parts)) >= LEAST_GAIN:
                self.ahead[-1] += lacks
                self.held.append(parts)

    def _lacks(self, parts):
        return size_of(parts) - max(shared_size(parts, held) for held in self.held)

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


@pytest.mark.parametrize("tools_at", [ToolsAt.FIRST, ToolsAt.AFTER_SYSTEM])
def test_a_cut_request_has_about_that_much_of_the_whole(tools_at):
    rng, template = random.Random(5), TemplateShape(tools_at)
    tools = [
        {"type": "function", "function": {"name": f"f{at}", "description": prose.sentence(rng)}} for at in range(9)
    ]
    turns = [message(role, prose.paragraph(rng, 900)) for role in ("system", "user", "assistant", "user")]
    request = {"messages": turns, "tools": tools}
    whole = CHAT.prompt(request).in_engine_order(template)
    for size in range(100, size_of(whole), 170):
        parts = CHAT.prompt(cut(CHAT, request, template, size)).in_engine_order(template)
        assert size - 40 <= shared_size(parts, whole) <= size_of(parts) <= size + 250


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
    exchange = Exchange(Scope("t", "m"), dialect, request, prompt, prompt, answer_forms(dialect, request, answer))
    prediction = Predictor().predict(exchange, TEMPLATE, lambda _: Rewrite(), 0, cautious=False, keeps=True)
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

    def said():
        return [Turn("user", Counted(f"Line {number}")) for number in range(300)]

    comparisons = count()
    Habits()._learn_last_turn(said(), said())
    assert next(comparisons) < 1000


def test_the_system_texts_that_are_held_are_bounded_by_their_size(monkeypatch):
    monkeypatch.setattr("proxy.ahead.predict.MAX_HELD", 25_000)
    simulation = Simulation()

    def static_size(name):
        simulation.serve([message("system", name * 10_000), message("user", "Hi")], message("assistant", name))
        return simulation.prediction.application.static

    assert [static_size(name) > 10_000 for name in "aabcca"] == [False, True, False, False, True, False]


def test_short_system_texts_keep_no_more_applications_alive_than_are_allowed(monkeypatch):
    monkeypatch.setattr("proxy.ahead.predict.MAX_APPLICATIONS", 8)
    monkeypatch.setattr("proxy.ahead.predict.MAX_PREDICTIONS", 8)
    simulation, applications = Simulation(), weakref.WeakSet()
    for length in range(1, 50):
        simulation.serve([message("system", "a" * length), message("user", "Hi")], message("assistant", "Hello"))
        applications.add(simulation.prediction.application)
    assert len(applications) == 8
