"""Locust scenarios for a deployment of Warmfront, or of any OpenAI-compatible server. See loadtests/README.md."""

import json
import random
import time
import uuid
from collections import Counter, defaultdict
from datetime import UTC, datetime

from locust import HttpUser, events, task
from locust.exception import RescheduleTask
from locust.runners import WorkerRunner
from requests import RequestException

from testkit import prose

CHAT_TURNS = 5
AGENT_STEPS = 6
QUESTIONS = 100
DOCUMENTS = 500
BATCH = 8
TIMEOUT_SECONDS = 600
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"look_up_{thing}",
            "description": f"Returns the notes on one {thing}.",
            "parameters": {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]},
        },
    }
    for thing in ("order", "invoice", "delivery")
]


@events.init_command_line_parser.add_listener
def add_options(parser):
    parser.add_argument("--model", default="smol", help="The chat model")
    parser.add_argument("--embedding-model", default="minilm", help="The embedding model")
    parser.add_argument("--api-key", default="unused", env_var="LOCUST_API_KEY", is_secret=True, help="The API key")
    parser.add_argument("--prompt-characters", type=int, default=6000, help="The length of the system prompts")
    parser.add_argument("--max-tokens", type=int, default=64, help="The longest answer")
    parser.add_argument("--think-seconds", type=float, default=2, help="A person's mean pause between requests")


class Client(HttpUser):
    abstract = True

    def on_start(self):
        self.options = self.environment.parsed_options
        self.rng = random.Random()
        self.scenario = type(self).__name__
        # All users of a scenario share a system prompt, as those of one application do.
        self.policy = prose.system_prompt(random.Random(self.scenario), self.options.prompt_characters)
        self.client.base_url = self.host.rstrip("/").removesuffix("/v1")
        self.client.headers["Authorization"] = f"Bearer {self.options.api_key}"

    def wait_time(self):
        return self.options.think_seconds * self.rng.uniform(0.5, 1.5)

    def system_with_clock(self):
        return {"role": "system", "content": f"Current time: {datetime.now(UTC).isoformat()}\n\n{self.policy}"}

    def popular(self, count):
        """One of `count` numbers, of which a few come up often and most seldom."""
        return self.rng.choices(range(count), [1 / rank for rank in range(1, count + 1)])[0]

    def post(self, path, body, read):
        """`read` takes the response and gives the result, and the time of its first token if it has tokens."""
        started = time.perf_counter()
        request = {"json": body, "name": self.scenario, "timeout": TIMEOUT_SECONDS}
        with self.client.post(path, stream=True, catch_response=True, **request) as response:
            try:
                response.raise_for_status()
                result, first_token = read(response)
            except (RequestException, ValueError, LookupError) as error:
                response.failure(repr(error))
                result = None
            else:
                name = f"{self.scenario} {response.headers.get('X-Cache', 'direct')}"
                # For a stream, Locust would stop the clock at the headers.
                response.request_meta.update(name=name, response_time=(time.perf_counter() - started) * 1000)
                if first_token:
                    # Not a request event, which would count twice in the totals.
                    self.environment.stats.get(name, "TTFT").log((first_token - started) * 1000, 0)
        if result is None:
            raise RescheduleTask
        return result

    def chat(self, messages, **fields):
        body = {"model": self.options.model, "messages": messages, "max_tokens": self.options.max_tokens}
        return self.post("/v1/chat/completions", body | fields | {"stream": True}, read_stream)


def read_stream(response):
    text, first_token, finished = "", None, False
    for line in response.iter_lines(chunk_size=None):
        data = line.removeprefix(b"data:").strip()
        if not line.startswith(b"data:") or data == b"[DONE]":
            continue
        chunk = json.loads(data)
        if "error" in chunk:
            raise ValueError(chunk["error"])
        for choice in chunk["choices"]:
            if first_token is None and any(value for key, value in choice["delta"].items() if key != "role"):
                first_token = time.perf_counter()
            text += choice["delta"].get("content") or ""
            finished = finished or bool(choice.get("finish_reason"))
    if not finished:
        raise ValueError("the stream ended before the answer did")
    return text, first_token


def read_vectors(response):
    vectors = response.json()["data"]
    if len(vectors) != BATCH:
        raise ValueError(f"{len(vectors)} vectors for {BATCH} inputs")
    return vectors, None


class Chat(Client):
    """Sampled conversations under a system prompt that starts with a clock."""

    weight = 4

    @task
    def converse(self):
        history = []
        for turn in range(CHAT_TURNS):
            if turn:
                self.wait()
            history.append({"role": "user", "content": f"Is this right? {prose.sentence(self.rng)}"})
            history.append({"role": "assistant", "content": self.chat([self.system_with_clock(), *history])})


class Agent(Client):
    """A loop that adds a tool's result at each step, with no pause. The calls are scripted, so any model will do."""

    weight = 2

    @task
    def work(self):
        history = [{"role": "user", "content": f"Find out what went wrong with order {self.rng.randrange(10**6)}."}]
        for _ in range(AGENT_STEPS):
            self.chat([self.system_with_clock(), *history], tools=TOOLS)
            call_id = uuid.uuid4().hex[:9]
            function = {"name": self.rng.choice(TOOLS)["function"]["name"], "arguments": json.dumps({"id": call_id})}
            call = {"id": call_id, "type": "function", "function": function}
            history.append({"role": "assistant", "content": "", "tool_calls": [call]})
            history.append({"role": "tool", "tool_call_id": call_id, "content": prose.paragraph(self.rng, 400)})


class RepeatedQuestions(Client):
    """Single questions at temperature 0, some far more common than others."""

    weight = 3

    @task
    def ask(self):
        question = f"Is this right? {prose.sentence(random.Random(self.popular(QUESTIONS)))}"
        self.chat([{"role": "system", "content": self.policy}, {"role": "user", "content": question}], temperature=0)


class Embeddings(Client):
    """Batches of passages, some of which come up again and again."""

    weight = 1

    @task
    def embed(self):
        passages = [prose.paragraph(random.Random(self.popular(DOCUMENTS)), 400) for _ in range(BATCH)]
        self.post("/v1/embeddings", {"model": self.options.embedding_model, "input": passages}, read_vectors)


@events.quitting.add_listener
def print_hit_rates(environment, **_):
    if isinstance(environment.runner, WorkerRunner):
        return
    scenarios = defaultdict(Counter)
    for (name, method), entry in environment.stats.entries.items():
        scenario, _, cache = name.partition(" ")
        if method == "POST" and cache:
            scenarios[scenario][cache] += entry.num_requests
    for scenario, answers in sorted(scenarios.items()):
        if total := answers.total():
            print(f"Hit rate of {scenario}: {answers['HIT'] / total:.0%} ({answers['HIT']} of {total} answers)")
