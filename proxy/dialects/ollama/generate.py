"""`/api/generate`. Only its `system` is rewritten, and text moves only within it."""

from proxy.dialects import content
from proxy.dialects.base import WithoutHistory
from proxy.dialects.ollama.base import Ollama
from proxy.dialects.ollama.fields import ollama_identity
from proxy.dialects.shapes import as_list, as_text
from proxy.model.dialect import Changes
from proxy.prompt.parts import Address, Json, Prompt, Rewrite, SetText, Tail, TextEdit, Turn


class OllamaGenerate(WithoutHistory, Ollama):
    name = "ollama_generate"
    path = "/api/generate"
    prompt_field = "prompt"
    text_field = "response"

    def identity(self, request: Json) -> Json:
        return ollama_identity(request)

    def is_stateful(self, request: Json) -> bool:
        return bool(request.get("context")) or super().is_stateful(request)

    def prompt(self, request: Json) -> Prompt | None:
        text = as_text(request.get("prompt"))
        if not text or request.get("context"):
            return None
        texts = [*map(content.stand_in, as_list(request.get("images"))), text, as_text(request.get("suffix"))]
        system = _system(request)
        return Prompt(
            system=(system,) if system else (),
            tools=(),
            turns=[Turn("user", "\n".join(filter(None, texts)))],
            tail=Tail.CLOSED,
            user_pieces={0: ()},
            takes_system_messages=False,
        )

    def edit_text(self, request: Json, edit: TextEdit) -> Changes:
        system = _system(request)
        return _system_changes(system, edit("system", system)) if system else {}

    def apply(self, request: Json, rewrite: Rewrite) -> Changes:
        match rewrite.edits:
            case [SetText(at, text)] if at == Address(None, 0):
                return _system_changes(_system(request), text)
        return {}

    def _output(self, answer: Json) -> Json:
        return answer

    def _with_output(self, fields: Json, output: Json) -> Json:
        return {**fields, "response": "", **output}


def _system(request: Json) -> str:
    """The system text, if it opens what the model reads. A `context` comes before it, and a `suffix` replaces it."""
    return "" if any(map(request.get, ("raw", "suffix", "context"))) else as_text(request.get("system"))


def _system_changes(before: str, after: str) -> Changes:
    # In place of an empty text, Ollama would use the Modelfile's.
    return {"system": after} if before and after and after != before else {}
