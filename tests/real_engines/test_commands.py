"""`warmfront check` and `warmfront bench` on real engines."""

import json

import pytest

from scripts.testbed.engines import MINILM_FOLDER
from testkit.commands import warmfront


def check(server, *flags):
    return warmfront("check", "--upstream", server.url, "--port", 0, *flags)


def test_check_passes_llamacpp_with_its_own_tokenizer(llamacpp_shallow, smol_folder):
    result = check(llamacpp_shallow, "--tokenizer", smol_folder)

    assert "Its prefix cache works and is reported" in result.output
    assert "0 faults, 0 warnings." in result.output


def test_check_names_a_prefix_cache_that_is_off(start_llamacpp, shallow):
    result = check(start_llamacpp(*shallow, "--no-cache-prompt"))

    assert result.exit_code == 1
    assert "Its prefix cache is off: it reused 0 of" in result.output
    assert "without --no-cache-prompt" in result.output


def test_check_finds_a_chat_model_of_ollama_and_names_a_wrong_tokenizer(ollama):
    result = check(ollama, "--tokenizer", MINILM_FOLDER)

    assert result.exit_code == 1
    assert "Ollama, over HTTP/1.1." in result.output
    assert "does not report cached tokens" in result.output
    assert "do not match" in result.output


def test_bench_counts_what_llamacpp_reuses_on_each_side(llamacpp_shallow):
    flags = ["--workload", "clock", "--requests", 12, "--prompt-tokens", 100, "--json"]

    [clock] = json.loads(warmfront("bench", "--upstream", llamacpp_shallow.url, *flags).stdout)["workloads"]

    direct, through = clock["direct"]["samples"], clock["warmfront"]["samples"]
    assert not clock["direct"]["predicted"]
    assert through[0]["cached_tokens"] < 15
    assert through[-1]["cached_tokens"] > 2 * direct[-1]["cached_tokens"]


@pytest.mark.parametrize("name", ["conversation", "tools"])
def test_bench_shows_a_gain_on_the_workloads_that_run_only_if_named(llamacpp_tools, name):
    flags = ["--workload", name, "--requests", 12, "--prompt-tokens", 100, "--json"]

    [workload] = json.loads(warmfront("bench", "--upstream", llamacpp_tools.url, *flags).stdout)["workloads"]

    assert (workload["requests"], workload["refusals"]) == (12, [])
    assert workload["warmfront"]["prefill_tokens"] < workload["direct"]["prefill_tokens"]
