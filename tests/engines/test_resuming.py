import pytest

from proxy.engines.profiles import LLAMACPP, OLLAMA
from proxy.engines.resuming import as_described, as_measured, in_words
from testkit.serving import eventually
from tests.ahead.engine import Model


@pytest.mark.parametrize(
    ("keys", "resumes"),
    [
        ({"a.ssm.state_size": 128}, "checkpoints"),
        ({"a.shortconv.l_cache": 3}, "checkpoints"),
        ({"a.attention.sliding_window": 1024}, "checkpoints"),
        ({"a.attention.sliding_window": 0}, "anywhere"),
        ({"a.attention.head_count": 8}, "anywhere"),
    ],
)
def test_ollama_describes_the_kind_of_model(keys, resumes):
    retention = as_described(OLLAMA.retention, OLLAMA, {"model_info": {"general.architecture": "a", **keys}})
    assert in_words(retention, OLLAMA).resumes == resumes


def test_counts_tell_how_far_back_a_sliding_window_resumes():
    assert in_words(LLAMACPP.retention, LLAMACPP).resumes is None
    near = as_measured(LLAMACPP.retention, LLAMACPP, 900, resumed=True)
    assert "as seen up to 900 tokens back" in in_words(near, LLAMACPP).text
    far = in_words(as_measured(near, LLAMACPP, 6000, resumed=False), LLAMACPP)
    assert "only from a checkpoint, or up to about 900 tokens before its end" in far.text
    assert "--swa-full" in far.advice


@pytest.mark.parametrize(("mode", "resumes"), [("align", "checkpoints"), ("all", "anywhere")])
def test_the_statistics_say_what_vllm_keeps(engine, start_proxy, mode, resumes):
    Model(engine, "vllm")
    labels = f'block_size="528",mamba_block_size="528",mamba_cache_mode="{mode}"'
    engine.pages["/metrics"] = f"vllm:cache_config_info{{{labels}}} 1.0\n".encode()
    proxy = start_proxy(admin_token="admin")
    proxy.chat()

    def shown():
        traits = proxy.http.get("/admin/stats", headers={"authorization": "Bearer admin"}).json()["traits"]
        return [(view["resumes"], "--mamba-cache-mode all" in (view["resumes_advice"] or "")) for view in traits]

    eventually(lambda: shown() == [(resumes, mode == "align")])
