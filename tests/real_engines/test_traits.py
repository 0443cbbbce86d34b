"""Templates as real engines and tokenizers render them, and the probe's questions to a real model."""

import httpx
import pytest

from proxy.config.upstream import Limits, Timeouts, UpstreamOptions
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueue, Work
from proxy.engines.own_calls import NotLoaded, Priority
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.telemetry.metrics import Metrics
from proxy.traits.asking import ask
from proxy.traits.probe import Probe
from proxy.traits.render import shape_from_tokenizer, shape_from_upstream
from tests.traits import templates

SMOL = TemplateShape(ToolsAt.NOWHERE, LateSystem.IN_PLACE)
WITH_TOOLS = TemplateShape(ToolsAt.AFTER_FIRST_SYSTEM, LateSystem.IN_PLACE)


def test_the_templates_of_published_tokenizers(smol_folder):
    assert shape_from_tokenizer(str(smol_folder)) == SMOL
    assert shape_from_tokenizer("ibm-granite/granite-4.0-350m") == WITH_TOOLS


async def test_llamacpp_shows_the_template_that_it_runs_with(
    llamacpp, llamacpp_tools, start_llamacpp, shallow, tmp_path
):
    file = tmp_path / "strict.jinja"
    file.write_text(templates.with_late("{{ raise_exception('System text must come first.') }}"))
    strict = start_llamacpp(*shallow, "--chat-template-file", file)

    assert await shape_from_upstream(llamacpp.url, "smol") == SMOL
    assert await shape_from_upstream(llamacpp_tools.url, "smol") == WITH_TOOLS
    assert (await shape_from_upstream(strict.url, "smol")).late_system is LateSystem.REFUSED


async def unload(api):
    for model in ("smol", "smol-tools"):
        await api.post("/api/generate", json={"model": model, "keep_alive": 0})
    while any("smol" in model["name"] for model in (await api.get("/api/ps")).json()["models"]):
        pass


async def test_ollama_shows_a_template_only_once_it_has_loaded_the_model(ollama):
    async with httpx.AsyncClient(base_url=ollama.url, timeout=60, trust_env=False) as api:
        await unload(api)
        with pytest.raises(NotLoaded):
            await shape_from_upstream(ollama.url, "smol-tools")
        assert not any("smol" in model["name"] for model in (await api.get("/api/ps")).json()["models"])

        await api.post("/api/generate", json={"model": "smol-tools"})
        gathering = await shape_from_upstream(ollama.url, "smol-tools")

    assert gathering == TemplateShape(ToolsAt.AFTER_SYSTEM, LateSystem.GATHERED)


@pytest.mark.parametrize("kind", ["llamacpp", "ollama"])
async def test_a_real_model_answers_the_probes_questions(kind, request):
    url = request.getfixturevalue(kind).url
    async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as api:
        if kind == "ollama":  # Ollama would list `smol` under the name of a loaded model with the same weights
            await unload(api)
        loading = {"model": "smol", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 2}
        await api.post("/v1/chat/completions", json=loading)
    engine, probe = Engine(UpstreamOptions(url=url), Timeouts(), Limits(), Metrics()), Probe()
    await engine.check()

    async with IdleQueue(engine, for_command=True).turn(Work("probe", "smol", Priority.SPARE)) as turn:
        for _ in range(4):
            probe.record(trial := probe.next_trial(), await ask(turn, trial))
    await engine.transport.close()

    assert probe.scores()[0].right > 0
