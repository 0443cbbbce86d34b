"""Checks token ids, predicted reuse and padding against a running vLLM, through Warmfront.

vLLM needs --enable-prompt-tokens-details, and for tools also --enable-auto-tool-choice --tool-call-parser hermes.
`--only reuse` also works with llama.cpp.
"""

import argparse
import json
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import httpx

from testkit.chats import Json, converse, said, varied_chats
from testkit.prose import paragraph, system_prompt
from testkit.proxy import CHAT, Proxy, content_of, in_process


@dataclass
class Bench:
    engine: httpx.Client
    model: str
    tokenizer: Path
    system_characters: int

    def proxy(self, tokenizer: Path | None, **tokens: object) -> AbstractContextManager[Proxy]:
        flags = ["--upstream", self.engine.base_url, "--cache", "off", *(["--tokenizer", tokenizer] * bool(tokenizer))]
        return in_process(*flags, env={"WARMFRONT_TOKENS": json.dumps(tokens)})

    def request(self, chat: Json, **fields: object) -> Json:
        return {"model": self.model, "temperature": 0, "max_tokens": 8, **chat, **fields}


def fresh_rng() -> random.Random:
    """Its prompts are cold even on an engine that has seen an earlier run."""
    return random.Random(time.time_ns())


def ids(bench: Bench) -> bool:
    requests = varied_chats() | {
        "prompt": {"prompt": "Once upon a time<|endoftext|>"},
        "prompt alone": {"prompt": "Once upon a time", "add_special_tokens": False},
        "an empty part": {"messages": [said("user", [{"type": "text", "text": text} for text in ("a", "", "b")])]},
        "prefill": {
            "messages": [said("user", "Count."), said("assistant", "One, two, ")],
            "continue_final_message": True,
            "add_generation_prompt": False,
        },
    }
    with bench.proxy(bench.tokenizer) as proxy:
        different = []
        for name, request in requests.items():
            body = {"model": bench.model, **request}
            ours, theirs = (client.post("/tokenize", json=body).json() for client in (proxy.http, bench.engine))
            if (ours["count"], ours["tokens"]) != (theirs["count"], theirs["tokens"]):
                different.append(name)
    print(f"ids: {len(requests) - len(different)} of {len(requests)} prompts equal vLLM's", *different, sep="; ")
    return not different


def answers(bench: Bench) -> bool:
    chats = [chat for name, chat in varied_chats().items() if not name.startswith("long")]
    requests = [bench.request(chat, return_token_ids=True) for chat in chats]

    def read(client: httpx.Client, request: Json) -> object:
        # A salt of its own makes each prefill cold, since a warm one may round differently.
        answer = client.post(CHAT, json={**request, "cache_salt": str(time.time_ns())}).raise_for_status().json()
        return answer["prompt_token_ids"], answer["choices"][0]["token_ids"]

    with bench.proxy(bench.tokenizer, send_ids=True) as proxy:
        equal = sum(read(proxy.http, request) == read(bench.engine, request) for request in requests)
        with_ids = proxy.metric("token_id_requests_total")
    print(f"answers: {equal} of {len(requests)} are the same as without Warmfront; {with_ids:.0f} went with ids")
    return equal == with_ids == len(requests)


def wrong_tokenizer(bench: Bench) -> bool:
    request = bench.request({"messages": [said("user", "What is the capital of France?")]})
    expected = content_of(bench.engine.post(CHAT, json=request))
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(bench.tokenizer, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
        file = Path(folder, "tokenizer.json")
        specification = json.loads(file.read_bytes())
        del specification["model"]["merges"][1000:]
        file.unlink()
        file.write_text(json.dumps(specification))
        with bench.proxy(Path(folder), send_ids=True) as proxy:
            equal = sum(content_of(proxy.http.post(CHAT, json=request)) == expected for _ in range(3))
            with_ids, counted = (
                proxy.metric("token_id_requests_total"),
                proxy.metric("degraded_total", mode="token_ids"),
            )
            warnings = sum("token_ids" in json.dumps(line) for line in proxy.log())
    print(f"wrong tokenizer: {equal} of 3 answers right; {with_ids:.0f} with ids; {warnings} warning")
    return (equal, with_ids, counted, warnings) == (3, 0, 1, 1)


def reuse(bench: Bench) -> bool:
    held = True
    for tokenizer in (bench.tokenizer, None):
        with bench.proxy(tokenizer) as proxy:
            traffic = {"system_characters": bench.system_characters, "chats": 3, "turns": 5, "answer_tokens": 16}
            pairs = list(converse(proxy.http, bench.model, fresh_rng().randrange(10**6), **traffic))
            predicted = proxy.metric("predicted_cached_tokens_total") / proxy.metric("predicted_prompt_tokens_total")
            reported = proxy.metric("engine_cached_tokens_total") / proxy.metric("engine_reported_tokens_total")
        errors = [100 * abs(ours - theirs) for ours, theirs in pairs]
        print(
            f"reuse from {'tokens' if tokenizer else 'characters'}: predicted {predicted:.1%}, reported {reported:.1%};"
            f" a request is off by {statistics.mean(errors):.1f} points on average and {max(errors):.1f} at most"
        )
        held &= max(errors) <= 5 if tokenizer else abs(predicted - reported) <= 0.05
    return held


def padding(bench: Bench) -> bool:
    rng, held = fresh_rng(), True
    with bench.proxy(bench.tokenizer) as plain, bench.proxy(bench.tokenizer, pad=True) as padded:
        for characters in (400, 1500, 4000):
            system = said("system", system_prompt(random.Random(characters), characters))
            questions = [said("user", f"{word}: {paragraph(random.Random(word), 60)}") for word in "ABCDEFG"]
            uncached = {}
            for name, proxy in (("plain", plain), ("padded", padded)):
                salt, seconds = str(rng.random()), []
                for question in questions:
                    request = bench.request({"messages": [system, question]}, max_tokens=1, cache_salt=salt)
                    response = proxy.http.post(CHAT, json=request).raise_for_status()
                    seconds.append(response.elapsed.total_seconds())
                usage = response.json()["usage"]
                cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
                uncached[name] = usage["prompt_tokens"] - cached
                milliseconds = 1000 * statistics.median(seconds[1:])
                print(f"padding, {name}: {cached} of {usage['prompt_tokens']} tokens cached, {milliseconds:.0f} ms")
            held &= uncached["padded"] <= uncached["plain"]
    return held


def saving(bench: Bench) -> bool:
    rng = fresh_rng()
    system = said("system", system_prompt(rng, 14_000))
    with bench.proxy(bench.tokenizer) as text, bench.proxy(bench.tokenizer, send_ids=True) as with_ids:
        seconds: dict[Proxy, list[float]] = {text: [], with_ids: []}
        for number in range(10, 45):
            request = bench.request({"messages": [system, said("user", f"Order {number}?")]}, max_tokens=1)
            for proxy in rng.sample(list(seconds), 2):
                response = proxy.http.post(CHAT, json=request).raise_for_status()
                seconds[proxy].append(response.elapsed.total_seconds())
        went_with_ids = with_ids.metric("token_id_requests_total") == len(seconds[with_ids])
        as_text, as_ids = (1000 * statistics.median(times[5:]) for times in seconds.values())
    tokens = response.json()["usage"]["prompt_tokens"]
    print(f"saving: a warm prompt of {tokens} tokens takes {as_text:.0f} ms as text and {as_ids:.0f} ms with ids")
    for characters in (14_000, 440_000):
        body = {"model": bench.model, "messages": [said("user", paragraph(rng, characters))]}
        responses = [bench.engine.post("/tokenize", json=body).raise_for_status() for _ in range(7)]
        milliseconds = 1000 * statistics.median(response.elapsed.total_seconds() for response in responses)
        print(f"saving: vLLM's /tokenize takes {milliseconds:.0f} ms for {responses[0].json()['count']} tokens")
    return went_with_ids


def main() -> None:
    checks: dict[str, Callable[[Bench], bool]] = {
        check.__name__: check for check in (ids, answers, wrong_tokenizer, reuse, padding, saving)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", required=True, help="vLLM's URL, without /v1")
    parser.add_argument("--tokenizer", required=True, type=Path, help="the folder of the model that it serves")
    parser.add_argument("--only", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--system-characters", type=int, default=2500, help="of the chats that `reuse` sends")
    options = parser.parse_args()
    with httpx.Client(base_url=options.upstream, timeout=300, trust_env=False) as engine:
        model = engine.get("/v1/models").json()["data"][0]["id"]
        bench = Bench(engine, model, options.tokenizer, options.system_characters)
        failed = [name for name in options.only if not checks[name](bench)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
