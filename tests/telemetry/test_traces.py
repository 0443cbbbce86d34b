"""Traces, from the real OTLP exporter to a collector of the test's own."""

import os
import sys

import pytest
from fastapi import FastAPI, Request, Response
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from proxy.telemetry.traces import traces_wanted
from testkit.engine import chunk
from testkit.serving import eventually, served

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


class Collector:
    def __init__(self):
        self.status = 200
        self.bodies, self.headers = [], {}
        self.app = FastAPI()
        self.app.post("/v1/traces")(self._take)

    async def _take(self, request: Request):
        if self.status == 200:
            self.headers = request.headers
            self.bodies.append(await request.body())
        return Response(status_code=self.status)

    @property
    def batches(self):
        return [batch for body in self.bodies for batch in ExportTraceServiceRequest.FromString(body).resource_spans]

    @property
    def spans(self):
        return [span for batch in self.batches for scope in batch.scope_spans for span in scope.spans]

    def request(self, request_id):
        """Waits for the span of a request, which ends after those of its steps."""
        return eventually(lambda: [s for s in self.spans if values(s).get("warmfront.request_id") == request_id])[0]

    def steps(self, parent):
        return {span.name: span for span in self.spans if span.parent_span_id == parent.span_id}


def values(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


def request_id(response):
    return response.headers["x-request-id"]


@pytest.fixture(autouse=True)
def _no_variables_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def collector(stack, monkeypatch):
    collector = Collector()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{stack.enter_context(served(collector.app))}")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
    return collector


@pytest.mark.parametrize(
    ("variables", "wanted"),
    [
        ({}, False),
        ({"SERVICE_NAME": "a", "EXPORTER_OTLP_ENDPOINT": ""}, False),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://c"}, True),
        ({"TRACES_EXPORTER": "console, OTLP"}, True),
        ({"EXPORTER_OTLP_ENDPOINT": "http://c", "TRACES_EXPORTER": "none"}, False),
        ({"EXPORTER_OTLP_ENDPOINT": "http://c", "SDK_DISABLED": "True"}, False),
    ],
)
def test_the_standard_variables_decide(monkeypatch, variables, wanted):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert traces_wanted() is wanted


def test_a_request_is_a_child_of_the_clients_span_and_holds_no_prompt(collector, proxy, engine):
    headers = {"traceparent": TRACEPARENT, "tracestate": "a=b", "authorization": "Bearer secret-key"}
    miss, hit = (proxy.chat("secret words", stream=True, headers=headers) for _ in range(2))
    span = collector.request(request_id(miss))
    assert (span.name, span.kind, span.status.code) == ("warmfront chat", Span.SPAN_KIND_SERVER, 0)
    assert (span.trace_id.hex(), span.parent_span_id.hex(), span.trace_state) == (TRACE, PARENT, "a=b")
    assert engine.calls[0].headers["traceparent"] == TRACEPARENT
    expected = {"http.response.status_code": 200, "gen_ai.request.model": "m", "warmfront.upstream": engine.url}
    assert (expected | {"warmfront.cache": "miss"}).items() <= values(span).items()
    assert "gen_ai.usage.cache_read.input_tokens" not in values(span)
    assert [event.name for event in span.events] == ["first token"]

    steps = collector.steps(span)
    for timing in miss.headers["server-timing"].split(", "):
        name, milliseconds = timing.split(";dur=")
        step = steps[name]
        assert (step.end_time_unix_nano - step.start_time_unix_nano) / 1e6 == pytest.approx(
            float(milliseconds), abs=0.01
        )
        assert span.start_time_unix_nano <= step.start_time_unix_nano
        assert step.end_time_unix_nano <= span.end_time_unix_nano
    assert "engine" in steps
    assert list(collector.steps(collector.request(request_id(hit)))) == ["parse", "lookup"]
    assert values(collector.batches[0].resource)["service.name"] == "warmfront"
    assert b"secret" not in b"".join(collector.bodies)


def test_requests_side_by_side_keep_their_own_parents(collector, proxy, engine, threads):
    latch = engine.hold()
    traces = [f"{number:032x}" for number in range(1, 9)]
    calls = [threads.submit(proxy.chat, one, headers={"traceparent": f"00-{one}-{PARENT}-01"}) for one in traces]
    eventually(lambda: len(engine.calls) == len(traces))
    latch.open()
    assert [collector.request(request_id(call.result())).trace_id.hex() for call in calls] == traces


def test_sampling_and_names_follow_the_client_and_the_variables(collector, start_proxy, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "front")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=inference")
    proxy = start_proxy()
    proxy.chat(headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
    span = collector.request(request_id(proxy.chat(headers={"traceparent": "nonsense", "tracestate": "==="})))
    assert span.parent_span_id == b""
    assert {other.trace_id for other in collector.spans} == {span.trace_id}
    assert values(collector.batches[0].resource)["service.name"] == "front"
    assert collector.headers["x-team"] == "inference"
    assert proxy.metric("degraded_total", mode="traces") == 0


def test_a_broken_stream_is_an_error_and_a_bad_request_is_not(collector, proxy, engine):
    async def break_off(call):
        await call.write(chunk({"content": "half"}))
        await call.drop()

    engine.script = break_off
    broken = collector.request(request_id(proxy.chat(stream=True)))
    assert (broken.status.code, values(broken)["error.type"]) == (Status.STATUS_CODE_ERROR, "engine_disconnected")
    refused = collector.request(request_id(proxy.http.post("/v1/chat/completions", content=b"{")))
    assert (refused.status.code, values(refused)["http.response.status_code"]) == (Status.STATUS_CODE_UNSET, 400)


def test_a_collector_that_refuses_costs_spans_and_one_warning(collector, proxy, caplog):
    collector.status = 400
    eventually(lambda: proxy.chat().status_code == 200 and proxy.metric("degraded_total", mode="traces") >= 2)
    assert [message for message in caplog.messages if message.startswith("traces:")] == [
        "traces: the collector did not take a batch; spans are dropped"
    ]
    collector.status = 200
    eventually(lambda: proxy.chat().status_code == 200 and "traces: over" in caplog.messages)


def test_a_full_queue_is_counted(collector, start_proxy, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "1")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    proxy = start_proxy()
    eventually(lambda: proxy.chat().status_code == 200 and proxy.metric("degraded_total", mode="traces"))


@pytest.mark.parametrize("fault", ["otel` extra", "http/protobuf", "max_queue_size"])
def test_variables_that_cannot_be_followed_warn_and_stop_nothing(collector, start_proxy, monkeypatch, caplog, fault):
    if fault == "otel` extra":
        monkeypatch.setitem(sys.modules, "proxy.telemetry.spans", None)
    elif fault == "http/protobuf":
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    else:
        monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "0")
    proxy = start_proxy()
    assert proxy.chat().status_code == 200
    assert proxy.metric("degraded_total", mode="traces") == 1
    assert fault in caplog.text


def test_the_last_spans_are_sent_before_the_exit(collector, start_command, engine):
    proxy = start_command("--upstream", engine.url, env={"OTEL_BSP_SCHEDULE_DELAY": "600000"})
    response = proxy.chat()
    proxy.server.process.terminate()
    proxy.server.process.wait(30)
    assert collector.request(request_id(response)).name == "warmfront chat"


def test_without_the_variables_no_tracer_is_even_imported(start_command, engine):
    proxy = start_command("--upstream", engine.url, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert proxy.chat(headers={"traceparent": TRACEPARENT}).status_code == 200
    assert engine.calls[0].headers["traceparent"] == TRACEPARENT
    imports = proxy.server.log.read_text()
    assert "proxy.telemetry.traces" in imports
    assert "opentelemetry.sdk.trace" not in imports
