"""A running Warmfront, as a test talks to it."""

import json
import tempfile
from contextlib import contextmanager
from functools import cached_property

import httpx
import openai
import psutil
from prometheus_client.parser import text_string_to_metric_families

from proxy import Settings, create_app
from proxy.server.protocol import protocol_for
from testkit import processes
from testkit.serving import eventually, served

CHAT = "/v1/chat/completions"


def chat_body(text="Hello", **fields):
    """A repeatable request, unless `fields` say otherwise."""
    return {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": text}], **fields}


def events_of(response):
    """The decoded data of a stream's events, without `[DONE]`."""
    lines = [line.removeprefix("data:").strip() for line in response.text.splitlines() if line.startswith("data:")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def content_of(response):
    """The text of a chat answer in either form."""
    assert response.status_code == 200, response.text
    if response.headers["content-type"].startswith("application/json"):
        return response.json()["choices"][0]["message"]["content"]
    choices = [choice for event in events_of(response) for choice in event.get("choices") or []]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


class Proxy:
    def __init__(self, port, server=None):
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.server = server
        """The process, if it has one of its own."""
        limits = httpx.Limits(max_connections=None)
        self.http = httpx.Client(base_url=self.url, timeout=60, limits=limits, trust_env=False, verify=False)

    @cached_property
    def sdk(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key="key", max_retries=0)

    def chat(self, text="Hello", *, headers=None, **fields):
        return self.http.post(CHAT, json=chat_body(text, **fields), headers=headers)

    def open_stream(self, text="Hello", *, headers=None, **fields):
        """A streamed chat whose headers have come. The caller reads or closes it."""
        request = self.http.build_request("POST", CHAT, json=chat_body(text, stream=True, **fields), headers=headers)
        return self.http.send(request, stream=True)

    def metric(self, name, **labels):
        """The sum of the samples `warmfront_NAME` that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples if sample.name == f"warmfront_{name}"]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def log(self):
        """The JSON lines of a Warmfront that has its own process."""
        lines = self.server.log.read_text().splitlines(keepends=True)
        return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


@contextmanager
def in_thread(**settings):
    with tempfile.TemporaryDirectory(prefix="warmfront-state-", ignore_cleanup_errors=True) as state:
        settings = Settings(**{"ahead": "off", "state_dir": state, **settings})  # most tests count an engine's calls
        with served(create_app(settings), http=protocol_for(settings.timeouts.client), lifespan="on") as port:
            proxy = Proxy(port)
            with proxy.http:
                yield proxy


@contextmanager
def in_process(*flags, **options):
    """Takes what `processes.warmfront` does."""
    with processes.warmfront(*flags, **{"ready": "/healthz", "ahead": "off", **options}) as server:
        proxy = Proxy(server.port, server)
        with proxy.http:
            yield proxy


def each_worker(proxy, stack):
    """For each of two workers, a `Proxy` whose connection ends at that worker: the other is paused while it is made."""
    eventually(lambda: sum("serving on" in line["event"] for line in proxy.log()) == 2, 60)
    children = psutil.Process(proxy.server.process.pid).children()
    pinned = []
    for other in [child for child in children if "--multiprocessing-fork" in child.cmdline()]:
        pinned.append(own := Proxy(proxy.port))
        own.http = stack.enter_context(
            httpx.Client(base_url=own.url, timeout=60, limits=httpx.Limits(keepalive_expiry=60), trust_env=False)
        )
        other.suspend()
        try:
            own.http.get("/healthz")
        finally:
            other.resume()
    return pinned
