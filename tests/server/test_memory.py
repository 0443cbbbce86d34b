"""What requests leave in memory, and what they count for while they wait."""

import gc
import json
import tracemalloc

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
    prose = [proxy.open_stream(str(number) * 60_000) for number in range(4)]
    values = [proxy.open_stream(str(number), extra=[{}] * 20_000) for number in range(2)]
    assert [response.status_code for response in prose + values] == [200] * 4 + [503] * 2
    latch.open()
    for response in prose:
        response.read()
    eventually(lambda: proxy.chat(extra=[{}] * 20_000).status_code == 200)  # alone, it has room
