"""llama-swap and LM Studio, scripted after their source and docs. tests/real_engines has llama.cpp's router."""

from urllib.parse import unquote

import pytest

from proxy.commands.bench.exchange import calling
from proxy.config.settings import Settings
from proxy.engines.idle import IdleQueue, Work
from proxy.engines.own_calls import NotLoaded, Priority
from proxy.tokens.template import ChatTemplate
from testkit.serving import eventually
from tests.traits.templates import IN_PLACE, RAISING

ADMIN = {"authorization": "Bearer token"}
TEMPLATES = {"org/a": IN_PLACE, "b": RAISING}


class LlamaSwap:
    """It runs one model at a time, and loads whichever a call names."""

    def __init__(self, engine):
        self.engine, self.loads, self.props_asked = engine, [], 0
        cards = [{"id": "org/a", "meta": {"llamaswap": {"aliases": ["gpt-4"]}}}, {"id": "b"}]
        engine.pages["/v1/models"] = {"object": "list", "data": [card | {"owned_by": "llama-swap"} for card in cards]}
        engine.pages["/running"] = {"running": []}
        engine.script = self.serve

    def load(self, model, by):
        if self.engine.pages["/running"]["running"] != [entry := {"model": model, "state": "ready"}]:
            self.loads.append((model, by))
            self.engine.pages["/running"] = {"running": [entry]}

    async def serve(self, call):
        if not call.path.startswith("/upstream/"):
            self.load(call.json["model"].replace("gpt-4", "org/a"), "client")
            return await call.reply()
        model, _, page = unquote(call.path).removeprefix("/upstream/").rpartition("/")
        self.load(model, page)
        if page == "props":
            self.props_asked += 1
            return await call.respond({"total_slots": 3, "chat_template": TEMPLATES[model]})
        try:
            return await call.respond({"prompt": ChatTemplate(TEMPLATES[model], {}).render(call.json)})
        except Exception:
            return await call.respond({"error": {"message": "the template raised"}}, 500)


def late_system(proxy):
    traits = proxy.http.get("/admin/stats", headers=ADMIN).json()["traits"]
    return {own["model"]: own["template"]["late_system"] for own in traits}


def test_each_model_of_llama_swap_has_its_template_and_only_clients_load_one(engine, start_proxy):
    swap = LlamaSwap(engine)
    proxy = start_proxy(admin_token="token")
    proxy.chat(model="gpt-4", temperature=1)
    eventually(lambda: late_system(proxy) == {"org/a": "in-place"})
    assert [proxy.chat(model="b").headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]
    eventually(lambda: late_system(proxy) == {"org/a": "in-place", "b": "refused"})
    assert swap.loads == [("org/a", "client"), ("b", "client")]
    assert swap.props_asked == 2  # each call would restart the model's `ttl`
    assert proxy.metric("degraded_total") == 0


@pytest.mark.parametrize("change", ["swapped", "stopping", "requested", "unknown"])
async def test_llama_swap_is_asked_what_runs_right_before_each_call(engine, change):
    swap, settings = LlamaSwap(engine), Settings(upstream=engine.url)
    swap.load("org/a", "client")
    async with calling(settings.upstream[0], settings) as caller:
        await caller.engine.check()
        assert caller.engine.prefix_cache("gpt-4").retention.slots == 3
        if change == "swapped":
            swap.load("b", "client")
        elif change == "stopping":
            engine.pages["/running"]["running"][0]["state"] = "stopping"
        elif change == "requested":  # which waits in llama-swap's queue, and does not show yet
            await caller.engine.limiter.enter("tenant")
            caller.engine.front.wanted = "b"
        before = len(engine.calls)
        with pytest.raises(NotLoaded):
            work = Work("test", "c" if change == "unknown" else "org/a", Priority.AT_ONCE)
            async with IdleQueue(caller.engine).turn(work) as turn:
                await turn.post("/apply-template", {"messages": []})
        assert len(engine.calls) == before


UNEXPECTED = {"error": "Unexpected endpoint or method. Returning 200 anyway"}
INSTANCE = {"id": "a", "config": {"context_length": 4096}}


@pytest.mark.parametrize(
    ("new", "old", "context"),
    [
        ({"models": [{"key": "a", "loaded_instances": [INSTANCE]}, {"key": "b", "loaded_instances": []}]}, {}, 4096),
        (UNEXPECTED, {"data": [{"id": "a", "state": "loaded"}, {"id": "b", "state": "not-loaded"}]}, None),
    ],
)
async def test_lm_studio_tells_what_is_loaded(engine, new, old, context):
    cards = [{"id": name, "owned_by": "organization_owner"} for name in "ab"]
    engine.pages |= {"/v1/models": {"object": "list", "data": cards}, "/api/v1/models": new, "/api/v0/models": old}
    settings = Settings(upstream=engine.url)
    async with calling(settings.upstream[0], settings) as caller:
        await caller.engine.check()
        info, queue = caller.engine.info, IdleQueue(caller.engine)
    assert (info.front, info.profile.takes_include_usage, info.model("a").context_length) == ("lmstudio", True, context)
    assert [queue.accepts("test", name) for name in "abc"] == [True, False, False]
