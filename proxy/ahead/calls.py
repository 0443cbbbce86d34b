"""Builds a call that reads ahead, in the way that a real request is built."""

from msgspec.structs import replace

from proxy.ahead.backlog import Job
from proxy.ahead.prefix import size_of
from proxy.ahead.steps import cut
from proxy.dialects.caps import FEWEST_TOKENS, with_limit
from proxy.engines.engine import Engine
from proxy.model.body import RequestBody
from proxy.model.wire import encode, overlay
from proxy.pipeline.rewrite import RewrittenPrompt
from proxy.pipeline.send import EngineSender
from proxy.prompt.template import TemplateShape

OF_ONE_REQUEST = ("x-request-id", "idempotency-key", "traceparent", "tracestate")


def headers_for(sender: EngineSender, job: Job) -> dict[str, str]:
    return {name: value for name, value in sender.headers_for(job.parsed).items() if name not in OF_ONE_REQUEST}


async def body_for(sender: EngineSender, engine: Engine, job: Job, template: TemplateShape, size: int) -> RequestBody:
    """The request with which the engine reads the job up to this size. Raises `Failure` if that is too long."""
    dialect, request = job.prediction.exchange.dialect, job.prefix.request
    if size < size_of(job.prefix.parts):
        request = cut(dialect, request, template, size)
    changes = dialect.prefill_only(request)
    assert changes is not None  # it has the fields of a request that was found harmless
    request = with_limit(dialect, overlay(request, changes), FEWEST_TOKENS)
    prompt = dialect.prompt(request)
    parsed = replace(job.parsed, body=RequestBody(encode(request), request), prompt=prompt)
    return (await sender.build(parsed, RewrittenPrompt(prompt), engine, job.label, for_cache=False)).body
