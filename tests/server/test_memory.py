"""What requests leave in memory, and what they count for while they wait."""

import gc
import inspect
import json
import random
import tracemalloc

import pytest

from testkit import prose
from testkit.proxy import CHAT, chat_body
from testkit.serving import eventually


def with_large_tool(number, properties):
    """A body that takes many times its length once it is decoded."""
    parameters = {"type": "object", "properties": {f"p{number}_{n}": {"type": "string"} for n in range(properties)}}
    tool = {"type": "function", "function": {"name": f"tool{number}", "parameters": parameters}}
    messages = [{"role": "system", "content": f"Rules {number}"}, {"role": "user", "content": "Hello"}]
    return json.dumps(chat_body(messages=messages, tools=[tool])).encode()


def test_refused_requests_are_not_kept(proxy, engine):
    engine.script = lambda call: call.respond({"error": {}}, 400)

    def held_after(numbers):
        for number in numbers:
            headers = {"authorization": f"Bearer {number % 4}"}
            assert proxy.http.post(CHAT, content=with_large_tool(number, 2000), headers=headers).status_code == 400
        engine.calls.clear()
        eventually(lambda: proxy.metric("requests_total") == numbers.stop)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after(range(2))
    tracemalloc.start()
    try:
        before = held_after(range(2, 4))
        assert held_after(range(4, 24)) - before < 600_000  # what one such request takes
    finally:
        tracemalloc.stop()


def test_a_waiting_request_counts_with_the_objects_that_it_was_decoded_to(start_proxy, engine):
    proxy = start_proxy(limits={"request_bytes": "1MB", "held_bytes": "1MB"})
    latch = engine.hold()
    texts = [proxy.open_stream(str(number) * 60_000) for number in range(4)]
    values = [proxy.open_stream(str(number), extra=[{}] * 20_000) for number in range(2)]
    assert [response.status_code for response in texts + values] == [200] * 4 + [503] * 2
    latch.open()
    for response in texts:
        response.read()
    eventually(lambda: proxy.chat(extra=[{}] * 20_000).status_code == 200)  # alone, it has room


@pytest.mark.parametrize("mode", ["system-only", "full"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_request_leaves_no_cycles_for_the_collector(start_proxy, mode, stream):
    """Cycles make it run often, and it holds the event loop for tens of milliseconds."""
    proxy, rules = start_proxy(rewrite={"mode": mode}), prose.system_prompt(random.Random(1), 4000)

    def ask(minute):
        system = {"role": "system", "content": f"Current time: 09:{minute}\n\n{rules}"}
        return proxy.chat(messages=[system, {"role": "user", "content": f"Question {minute}"}], stream=stream)

    for minute in range(10, 16):
        ask(minute)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        rewrites = {ask(minute).headers["x-warmfront-rewrite"] for minute in range(16, 20)}
        eventually(lambda: proxy.metric("requests_total") == 10)
        gc.collect()
        modules = {one.__module__ if inspect.isfunction(one) else type(one).__module__ for one in gc.garbage}
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
    assert "none" not in rewrites
    assert [module for module in modules if module.startswith("proxy.")] == []
