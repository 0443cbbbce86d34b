"""Makes a scripted engine render a chat template as each real engine does, and answer the probe's questions."""

from jinja2 import TemplateError

from proxy.tokens.template import ChatTemplate
from proxy.traits.questions import QUESTIONS
from testkit.engine import completion

ANSWERS = {question.text: question.answer for question in QUESTIONS}


def attentive(messages):
    """A model that finds an answer in any system message."""
    answer = ANSWERS[messages[-1]["content"]]
    return f"It is {answer}." if any(answer in m["content"] for m in messages if m["role"] == "system") else "No idea."


def forgetful(messages):
    """A model that reads only the last system message."""
    return attentive([[m for m in messages if m["role"] == "system"][-1], messages[-1]])


def pose_as_llamacpp(engine, weights="m.gguf"):
    engine.pages |= {
        "/v1/models": {"object": "list", "data": [{"id": "m", "owned_by": "llamacpp"}]},
        "/props": {"model_path": weights},
        "/slots": [{"id": 0, "is_processing": False}],
    }


class ScriptedModel:
    """Takes over the engine's rendering routes and the probe's questions. Other chats go to its earlier script."""

    def __init__(self, engine, template, answer=attentive):
        self.template = template
        self.answer = answer
        self.renders = []
        self.questions = []
        self.before_answer = None
        """Awaited with each of the probe's calls. If it returns a true value, it has answered."""
        self._other = engine.script
        engine.script, engine.renderer = self._chat, self._render

    async def _chat(self, call):
        if call.json["messages"][-1]["content"] not in ANSWERS:
            return await self._other(call)
        self.questions.append(call)
        if self.before_answer and await self.before_answer(call):
            return None
        return await call.respond(completion(self.answer(call.json["messages"])))

    async def _render(self, call):
        self.renders.append(call)
        body = call.json
        if call.path == "/detokenize":
            text = "".join(map(chr, body["tokens"]))
            bare = text.replace("<|im_start|>system\n", "") if body.get("skip_special_tokens", True) else text
            return await call.respond({"prompt": text} if "skip_special_tokens" not in body else {"text": bare})
        try:
            text = ChatTemplate(self.template, {}).render({"messages": body["messages"], "tools": body.get("tools")})
        except TemplateError as error:
            return await call.respond({"error": {"message": str(error)}}, 400 if call.path == "/tokenize" else 500)
        documents = {
            "/apply-template": {"prompt": text},
            "/api/chat": {"_debug_info": {"rendered_template": text}},
            "/tokenize": {"tokens": list(map(ord, text))},
        }
        return await call.respond(documents[call.path])
