"""Ollama's models that share their weights. The pages have the form that Ollama 0.24 gives them."""

import json

import pytest

from proxy.engines.ollama_runners import MAX_ASKED_PER_PROBE
from proxy.engines.profiles import probe_engine
from proxy.model.errors import EndReason, Failure
from proxy.model.response import BufferedResponse

DETAILS = {"family": "llama", "parameter_size": "134.52M", "quantization_level": "F16"}
WEIGHTS, OTHER_FILE = (f"/models/blobs/sha256-{digit * 64}" for digit in "ab")
BASE = {"modelfile": f"FROM {WEIGHTS}\n", "parameters": 'stop      "<|im_end|>"'}


class Ollama:
    """Has `base` loaded. Each keyword is another model, with its page of `/api/show`."""

    def __init__(self, **others):
        self.shows = {"base": BASE, **others}
        self.tags = {name: {"name": name, "digest": f"digest of {name}", "details": DETAILS} for name in self.shows}
        self.shown = []

    async def __call__(self, path, body=None, headers=None):
        if path == "/api/show":
            self.shown.append(body["model"])
            if isinstance(page := self.shows[body["model"]], Failure):
                raise page
        else:
            page = {
                "/api/tags": {"models": list(self.tags.values())},
                "/api/ps": {"models": [self.tags["base"] | {"context_length": 4096}]},
                "/api/version": {"version": "0.24.0"},
            }[path]
        return BufferedResponse(404 if "error" in page else 200, {}, json.dumps(page).encode())

    async def probe(self, previous=None):
        self.shown.clear()
        return await probe_engine(self, "ollama", previous)


@pytest.mark.parametrize(
    ("change", "context"),
    [
        ({"modelfile": f'FROM {WEIGHTS}\nSYSTEM "Hi\nPARAMETER num_ctx 3"\n'}, 4096),
        ({"parameters": "temperature     0.1"}, 4096),
        ({"parameters": "temperature     0.1\nnum_ctx         8000"}, None),
        ({"modelfile": f"FROM {WEIGHTS}\nADAPTER {OTHER_FILE}\n"}, None),
        ({"modelfile": f"FROM {OTHER_FILE}\n"}, None),
    ],
)
async def test_a_model_is_loaded_if_the_runner_of_another_would_serve_it(change, context):
    facts = (await Ollama(derived=BASE | change).probe()).model("derived")
    assert (facts.loaded, facts.context_length) == (context is not None, context)


async def test_only_local_models_that_look_alike_are_shown_and_only_once():
    engine = Ollama(derived=BASE, larger=BASE, cloud=BASE)
    engine.tags["larger"]["details"] = DETAILS | {"parameter_size": "8B"}
    engine.tags["cloud"]["remote_host"] = "https://cloud.example"
    found = await engine.probe()
    assert engine.shown == ["base", "derived"]
    assert (await engine.probe(found), engine.shown) == (found, [])


async def test_many_models_are_shown_over_several_probes():
    engine = Ollama(**{f"m{number}": BASE for number in range(MAX_ASKED_PER_PROBE + 2)})
    found = await engine.probe()
    assert len(engine.shown) == MAX_ASKED_PER_PROBE
    assert all(facts.loaded for facts in (await engine.probe(found)).models.values())


async def test_models_that_cannot_be_shown_share_nothing():
    engine = Ollama(base={"error": "not found"}, derived={"error": "not found"})
    found = await engine.probe(await engine.probe())
    assert (found.model("base").loaded, found.model("derived").loaded, engine.shown) == (True, False, [])


async def test_a_model_is_shown_again_after_a_timeout():
    engine = Ollama(derived=Failure(504, EndReason.ENGINE_TIMEOUT, "Too slow."))
    found = await engine.probe()
    assert not found.model("derived").loaded
    engine.shows["derived"] = BASE
    assert (await engine.probe(found)).model("derived").loaded
