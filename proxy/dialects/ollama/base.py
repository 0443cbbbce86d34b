"""What `/api/chat` and `/api/generate` share: options, the end of an answer, replay and errors."""

from abc import ABC, abstractmethod

import msgspec

from proxy.dialects.base import WithoutIds
from proxy.dialects.caps import capped_options
from proxy.dialects.ollama.fields import has_plain_names, may_unload
from proxy.dialects.ollama.lines import ON_EVERY_LINE, PIECES, LineReader, LineSplitter, line, usage_of
from proxy.dialects.sampling import is_greedy, is_seeded
from proxy.dialects.shapes import as_count, as_object, as_text
from proxy.model.dialect import Changes, Splitter, StreamReader
from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json


class Ollama(WithoutIds, ABC):
    stream_type = "application/x-ndjson"
    prompt_field: str
    """Without it, a request only loads or unloads the model."""
    text_field: str

    @abstractmethod
    def _output(self, answer: Json) -> Json:
        """The object that holds the generated text."""

    @abstractmethod
    def _with_output(self, fields: Json, output: Json) -> Json: ...

    def understands(self, request: Json) -> bool:
        return has_plain_names(request)

    def streams(self, request: Json) -> bool:
        return request.get("stream") is not False

    def splitter(self) -> Splitter:
        return LineSplitter()

    def context_length(self, request: Json) -> int | None:
        return _option(request, "num_ctx")

    def forbid_cutting(self, request: Json) -> Changes:
        return {} if request.get("truncate") is False else {"truncate": False}

    def cap_output(self, request: Json, cap: int, least: int = 0) -> Changes:
        # Not for null: of a field that is there twice, Ollama would keep the text before it.
        is_empty = request.get(self.prompt_field, "") in ("", [])
        return {} if is_empty and self.understands(request) else capped_options(request, cap)

    def only_loads(self, request: Json) -> bool:
        return not request.get(self.prompt_field)

    def is_repeatable(self, request: Json) -> bool:
        options = as_object(request.get("options"))
        return is_greedy(options) or is_seeded(options)

    def is_stateful(self, request: Json) -> bool:
        return self.only_loads(request) or may_unload(request)

    def wants_usage(self, request: Json) -> bool:
        return True

    def ask_for_usage(self, request: Json) -> Changes:
        return {}

    def reader(self, *, assemble: bool) -> StreamReader:
        return LineReader(assemble=assemble)

    def usage(self, answer: Json) -> Usage:
        return usage_of(answer)

    def is_storable(self, request: Json, answer: Json) -> bool:
        output, usage = self._output(answer), usage_of(answer)
        if answer.get("error") or answer.get("done") is not True or not _is_replayable(answer, output):
            return False
        generated, limit = usage.output or 0, _option(request, "num_predict")
        if (context := self.context_length(request)) and (usage.prompt or 0) + generated > context:
            return False  # Ollama dropped part of the prompt to make room
        # It also says `length` for a full context, and for a limit in the Modelfile.
        at_limit = answer.get("done_reason") == "length" and limit is not None and generated >= limit
        has_content = as_text(output.get(self.text_field)).strip() or output.get("tool_calls")
        return bool(has_content) and (at_limit or answer.get("done_reason") == "stop")

    def replay_json(self, request: Json, answer: bytes) -> bytes:
        return answer

    def replay_stream(self, request: Json, answer: bytes) -> list[bytes]:
        """The last line keeps the counts and durations of the call that made the answer: clients divide by them."""
        last = msgspec.json.decode(answer)
        head = {name: last[name] for name in ON_EVERY_LINE if name in last} | {"done": False}
        output = self._output(last)
        thinking, text = output.pop("thinking", None), output.pop(self.text_field, "")
        calls = output.pop("tool_calls", None) if output is not last else None  # /api/generate has them last
        logprobs = {"logprobs": last.pop("logprobs")} if "logprobs" in last else {}
        lines = [self._with_output(head, {"thinking": thinking})] if thinking else []
        if text or logprobs:
            lines.append(self._with_output(head | logprobs, {self.text_field: text}))
        if calls:
            lines.append(self._with_output(head, {"tool_calls": calls}))
        return list(map(line, [*lines, self._with_output(last, output)]))

    def error_body(self, failure: Failure) -> bytes:
        return msgspec.json.encode({"error": failure.message})

    def error_event(self, failure: Failure) -> bytes:
        return line({"error": failure.message})


def _option(request: Json, name: str) -> int | None:
    """An option that is a positive whole number. Ollama also takes `8192.0`, as Home Assistant sends it."""
    value = as_object(request.get("options")).get(name)
    return as_count(int(value) if type(value) is float and value.is_integer() else value) or None


def _is_replayable(*objects: Json) -> bool:
    return all(isinstance(fields.get(name), kind | None) for fields in objects for name, kind in PIECES.items())
