"""Checks that a URL is an engine, and finds one of its models that answers chat requests."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from proxy.commands.bench.errors import CommandError, Refused, printable
from proxy.commands.bench.exchange import EngineClient, chat
from proxy.dialects.shapes import decode_object
from proxy.engines.info import EngineInfo
from proxy.engines.profiles import LOCKED
from proxy.model.errors import Failure

MAX_TRIED = 5
MAX_NAMED = 8
USUAL_PORTS = "Ollama listens on port 11434, vLLM on 8000, llama.cpp on 8080 and SGLang on 30000."


async def reach(caller: EngineClient) -> EngineInfo:
    """Probes the engine. Raises `CommandError`, with a suggested fix, if it is unreachable or not an engine."""
    engine = caller.engine
    await engine.check()
    if engine.fault:
        raise _unreachable(engine.name, engine.fault)
    if not engine.info.models:
        try:
            listing = await engine.ask("/v1/models")
        except Failure as failure:
            raise _unreachable(engine.name, failure) from None
        if listing.status in LOCKED:
            raise caller.refusal(listing.status, listing.body)
        if listing.status != 200 or "data" not in (decode_object(listing.body) or {}):
            cause = f"This is not an OpenAI-compatible server: /v1/models answered {listing.status} and no list."
            if urlsplit(engine.name).path:
                raise CommandError(cause, "Give the URL only as far as /v1.")
            raise CommandError(cause, f"Check the port. {USUAL_PORTS}")
    return engine.info


def _unreachable(url: str, failure: Failure) -> CommandError:
    if failure.status == 503:
        fix = "Wait until it has loaded its model."
    elif "certificate" in failure.message:
        fix = "Use the name on its certificate, and name a private authority in the upstream's `ca_file`."
    else:
        scheme = " If it has no TLS, write http://." if url.startswith("https:") else ""
        fix = f"Start the engine, or correct the URL.{scheme} {USUAL_PORTS}"
    return CommandError(printable(failure.message), fix)


def listed(names: Iterable[str]) -> str:
    """Joins names for a message, as in "a, b and 3 more"."""
    shown = [printable(name) for name in names]
    more = f" and {len(shown) - MAX_NAMED} more" if len(shown) > MAX_NAMED else ""
    return ", ".join(shown[:MAX_NAMED]) + more


def candidates(info: EngineInfo, preferred: Iterable[str] = ()) -> list[str]:
    """The models to try: the preferred ones, then the loaded ones, which need no loading and evict no other."""
    # Ollama passes requests for its "cloud" models on to another machine.
    local = [name for name in info.models if not name.endswith((":cloud", "-cloud"))]
    known = [name for name in preferred if info.model(name)]
    return list(dict.fromkeys([*known, *sorted(local, key=lambda name: not info.models[name].loaded)]))


async def first_that_chats(caller: EngineClient, names: list[str]) -> str:
    """Returns the first of these models that answers a chat request, which also loads it."""
    if not names:
        raise CommandError("The engine lists no model.", "Give it one, as with `ollama pull smollm2:135m`.")
    refusals = []
    for name in names[:MAX_TRIED]:
        try:
            await caller.send(chat("Answer briefly.", "Hello."), name)
        except Refused as refusal:
            refusals.append(refusal)
        else:
            await caller.engine.check()  # Ollama tells the context length only of a loaded model
            return name
    first = refusals[0]
    raise Refused(f"{printable(names[0])} took no chat. {first.cause}", first.fix, status=first.status)
