"""A template's shape, from a tokenizer and through each kind of engine."""

import pytest

from proxy.engines.own_calls import NotLoaded, Unavailable
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.traits.render import shape_from_tokenizer, shape_from_upstream
from scripts.testbed.servers import free_port
from testkit.model_engine import ScriptedModel, pose_as_llamacpp
from tests.tokens import models
from tests.traits import templates

SHAPES = {
    "IN_PLACE": ("after-first-system", "in-place"),
    "PLAIN": ("nowhere", "in-place"),
    "TOOLS_FIRST": ("first", "in-place"),
    "TOOLS_LAST": ("last-user", "in-place"),
    "GATHERING": ("after-system", "gathered"),
    "RAISING": ("after-system", "refused"),
    "RAISING_WITH_TOOLS": ("after-system", "refused"),
    "DROPPING": ("after-system", "refused"),
    "AS_USER": ("after-first-system", "refused"),
    "WITHOUT_ROLE": ("after-first-system", "refused"),
    "FORGETTING_FIRST": ("after-system", "refused"),
    "ANSWERING_ONLY_OTHERS": ("after-first-system", "refused"),
    "TOOLS_IN_SECOND_MESSAGE": ("after-first-system", "refused"),
    "WITHOUT_SYSTEM": ("after-system", "unknown"),
}
POSES = {
    "llamacpp": pose_as_llamacpp,
    "ollama": lambda engine: models.pose_as_ollama(engine, context=4096),
    "vllm": models.pose_as_vllm,
    "sglang": models.pose_as_sglang,
}


def expected(name):
    tools, late_system = SHAPES[name]
    return TemplateShape(ToolsAt(tools), LateSystem(late_system), one_system_message=name.startswith("RAISING"))


@pytest.mark.parametrize("name", SHAPES)
def test_the_shape_of_a_tokenizers_template(name, tmp_path):
    folder = models.save(tmp_path, models.byte_level(), chat_template=getattr(templates, name))

    assert shape_from_tokenizer(folder) == expected(name)


def test_a_template_that_writes_system_text_as_the_users(tmp_path):
    folder = models.save(tmp_path, models.sentencepiece())

    assert shape_from_tokenizer(folder) == TemplateShape(ToolsAt.LAST_USER, LateSystem.REFUSED)


@pytest.mark.parametrize("kind", POSES)
async def test_each_kind_of_engine_shows_the_shape_without_generating(kind, engine):
    POSES[kind](engine)
    model = ScriptedModel(engine, "")

    for name in ("IN_PLACE", "GATHERING", "RAISING"):
        model.template = getattr(templates, name)
        assert await shape_from_upstream(engine.url, "m") == expected(name)
    assert engine.calls == []


async def test_ollama_is_not_asked_about_a_model_that_it_has_not_loaded(engine):
    models.pose_as_ollama(engine)
    model = ScriptedModel(engine, templates.IN_PLACE)

    with pytest.raises(NotLoaded):
        await shape_from_upstream(engine.url, "m")
    assert model.renders == []


async def test_a_llamacpp_router_is_told_not_to_load_the_model(engine):
    engine.pages["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp", "status": {"value": "loaded"}}]}
    model = ScriptedModel(engine, templates.IN_PLACE)

    assert await shape_from_upstream(engine.url, "m") == expected("IN_PLACE")
    assert {call.query for call in model.renders} == {"autoload=false"}


async def test_an_engine_that_cannot_tell_names_the_cause(engine):
    async def cause(url=engine.url, model="m"):
        with pytest.raises(Unavailable) as raised:
            await shape_from_upstream(url, model)
        return str(raised.value)

    assert "could not connect" in await cause(f"http://127.0.0.1:{free_port()}")
    assert "unknown kind" in await cause()
    assert "does not serve" in await cause(model="other")
    pose_as_llamacpp(engine)
    assert await cause() == "/apply-template answered 404"
    ScriptedModel(engine, templates.WITHOUT_SYSTEM)
    assert "did not render a plain chat" in await cause()
