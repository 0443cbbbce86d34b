"""`/api/chat`."""

from msgspec.structs import replace

from proxy.dialects import content
from proxy.dialects.caps import FEWEST_TOKENS
from proxy.dialects.conversation import TAILS, Conversation, KnownTurns, sent_back, without
from proxy.dialects.ollama.base import Ollama
from proxy.dialects.ollama.fields import ollama_identity
from proxy.dialects.shapes import as_list, as_object, as_text
from proxy.model.dialect import Changes
from proxy.prompt.parts import Json, Prompt, Rewrite, Tail, TextEdit, Turn

ROLES = ("system", "user", "tool")  # this API has no `developer`


class OllamaChat(Conversation, Ollama):
    name = "ollama_chat"
    path = "/api/chat"
    prompt_field = "messages"
    text_field = "content"

    def identity(self, request: Json) -> Json:
        return ollama_identity(request, "messages")

    def prompt(self, request: Json, known: KnownTurns | None = None) -> Prompt | None:
        if (prompt := super().prompt(request, known)) is None:
            return None
        turns = request["messages"][len(request["messages"]) - len(prompt.turns) :]
        # The digests of its images are in a turn's text, and are not text to edit.
        beside_images = {at: content.pieces(turn.get("content")) for at, turn in enumerate(turns) if turn.get("images")}
        return replace(prompt, user_pieces={**prompt.user_pieces, **beside_images}) if beside_images else prompt

    def edit_text(self, request: Json, edit: TextEdit) -> Changes:
        return _unless_opening_changes(request, super().edit_text(request, edit))

    def apply(self, request: Json, rewrite: Rewrite) -> Changes:
        return _unless_opening_changes(request, super().apply(request, rewrite))

    def answer_messages(self, answer: Json, *, reasoning: bool) -> list[Json]:
        return sent_back(self._output(answer), ["thinking"] if reasoning else ())

    def call_results(self, messages: list[Json], text: str) -> list[Json]:
        calls = [as_object(call) for message in messages for call in as_list(message.get("tool_calls"))]
        names = [as_text(as_object(call.get("function")).get("name")) for call in calls]
        return [{"role": "tool", "tool_name": name, "content": text} for name in names]

    def prefill_only(self, request: Json) -> Changes | None:
        if self.is_stateful(request):  # it may have unloaded the model, which another call would load again
            return None
        # The options and `keep_alive` stay. With another `num_ctx`, Ollama would reload the model and lose its cache.
        options = {**as_object(request.get("options")), "num_predict": FEWEST_TOKENS}
        return {**without(request, "format", "logprobs", "top_logprobs"), "options": options, "stream": False}

    def is_storable(self, request: Json, answer: Json) -> bool:
        # If no tools were offered, Ollama streams a model's calls, but leaves them out of the JSON form.
        unasked_calls = self._output(answer).get("tool_calls") and not request.get("tools")
        return not unasked_calls and super().is_storable(request, answer)

    def _leading(self, request: Json, messages: list[Json]) -> int:
        others = (at for at, message in enumerate(messages) if message.get("role") != "system" or message.get("images"))
        return next(others, len(messages))

    def _turn(self, message: Json) -> Turn:
        role, text = message.get("role"), content.flattened(message.get("content"))
        if len(message) > 2:
            calls = [as_object(as_object(call).get("function")) for call in as_list(message.get("tool_calls"))]
            texts = [*map(content.stand_in, as_list(message.get("images"))), as_text(message.get("thinking")), text]
            texts += [content.call_text(call.get("name"), call.get("arguments")) for call in calls]
            text = "\n".join(filter(None, texts))
        return Turn(as_text(role) if role in ROLES else "assistant", text)

    def _tail(self, request: Json, last: Json) -> Tail:
        return TAILS.get(as_text(last.get("role")), Tail.CLOSED) if type(last.get("content")) is str else Tail.CLOSED

    def _output(self, answer: Json) -> Json:
        return as_object(answer.get("message"))

    def _with_output(self, fields: Json, output: Json) -> Json:
        return {**fields, "message": {"role": "assistant", "content": "", **output}}


def _unless_opening_changes(request: Json, changes: Changes) -> Changes:
    """Ollama adds the Modelfile's system text unless the first message is a system one, so no edit may change that."""
    if "messages" not in changes:
        return changes
    return changes if _opens_with_system(changes["messages"]) == _opens_with_system(request["messages"]) else {}


def _opens_with_system(messages: list[Json]) -> bool:
    return bool(messages) and messages[0].get("role") == "system"
