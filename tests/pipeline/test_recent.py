"""A request that is read with the help of an earlier one must come out as if it had been read alone."""

import json
import random

import pytest
from msgspec.structs import replace

from proxy.dialects.registry import CHAT, MESSAGES, RESPONSES
from proxy.model import wire
from proxy.model.body import RequestBody
from proxy.model.errors import Failure
from proxy.pipeline.recent import MIN_BODY, RecentRequests
from proxy.prompt.parts import Scope
from proxy.store.base import Purge

SCOPE = Scope("tenant", "m")
START = [
    {"role": "system", "content": "Be brief. " * (MIN_BODY // 10)},
    *({"role": role, "content": f"Turn {at}, café"} for at, role in enumerate(["user", "assistant"] * 4)),
]
NEXT = {"role": "user", "content": "Go on."}


def body_of(messages, field="messages", after="", **spelling):
    return (json.dumps({"model": "m", field: messages, "temperature": 0}, **spelling)[:-1] + after + "}").encode()


def read(recent, body, dialect=CHAT, scope=SCOPE):
    """Checks the result against a plain reading, and returns how many messages were not decoded again."""
    decoded = recent.decode(scope.tenant, body, dialect)
    assert (decoded.fields, decoded.exact) == wire.parse(body, stand_ins=True)
    if decoded.exact and (reading := recent.read(scope, body, decoded, dialect)):
        plain = dialect.prompt(decoded.fields)
        assert replace(reading.prompt, known_chain=(), known_tools=b"") == plain
        assert reading.prompt.chain == plain.chain
        assert reading.prompt.encoded_tools == plain.encoded_tools
    return decoded.shared


@pytest.mark.parametrize("dialect", [CHAT, MESSAGES, RESPONSES], ids=lambda dialect: dialect.name)
@pytest.mark.parametrize("spelling", [{}, {"indent": 2}, {"separators": (",", ":"), "ensure_ascii": False}])
def test_a_conversation_that_grows_or_is_rewound_shares_what_stayed(dialect, spelling):
    rng, recent, messages = random.Random(1), RecentRequests(), START
    assert read(recent, body_of(messages, dialect.messages_field, **spelling), dialect) == 0
    for step in range(30):
        kept = max(len(messages) - rng.choice([0, 0, 1, 3]), 4)
        said = rng.choice([f'Step {step} "]}}', [{"type": "text", "text": f"Step {step}"}]])
        messages = messages[:kept] + [{"role": role, "content": said} for role in ("user", "assistant")]
        assert read(recent, body_of(messages, dialect.messages_field, **spelling), dialect) == kept


@pytest.mark.parametrize(
    "after",
    [
        ',"messages":[{"role":"user","content":"The last one counts."}]',
        ',"messages":null',
        ',"stop":"\\ud800"',
        ',"seed":18446744073709551616',
    ],
)
def test_odd_fields_after_the_messages(after):
    recent = RecentRequests()
    for messages, end in [(START, after), (START, ""), ([*START, NEXT], after), ([*START, NEXT, NEXT], "")]:
        read(recent, body_of(messages, after=end))


def test_other_fields_are_decoded_again_only_if_their_bytes_have_changed():
    recent, tools = RecentRequests(), [f',"tools":[{{"name":"{name}"}}]' for name in "aab"]
    bodies = [body_of(START + [NEXT] * step, after=after) for step, after in enumerate(tools)]
    shares = []
    for body in bodies:
        shares.append(recent.decode(SCOPE.tenant, body, CHAT).shares_fields)
        read(recent, body)
    assert shares == [False, True, False]


@pytest.mark.parametrize("between", ['],"stop":["x"', '],"messages":[{"role":"user","content":"Only this."}'])
def test_a_field_between_the_messages_and_a_known_end_is_read(between):
    recent, first = RecentRequests(), body_of(START)
    read(recent, first)
    read(recent, first.replace(b'], "temperature"', between.encode() + b'], "temperature"'))


def test_a_list_of_the_same_name_inside_another_field_is_not_taken_for_the_messages():
    recent = RecentRequests()
    for messages in (START, [*START, NEXT]):
        assert read(recent, json.dumps({"metadata": {"messages": START}, "messages": messages}).encode()) == 0


@pytest.mark.parametrize("spelling", ['{"metadata":{"messages":%s},"messages":%s}', '{"messages":%s,"messages":%s}'])
def test_a_copy_of_the_messages_that_grows_alone_is_not_taken_for_them(spelling):
    recent = RecentRequests()
    for copy in (START, [*START, NEXT]):
        assert read(recent, (spelling % (json.dumps(copy), json.dumps(START))).encode()) == 0


def test_a_conversation_is_not_charged_for_the_messages_of_others_that_open_as_it_does():
    recent = RecentRequests(max_bytes=2 << 20)
    for number in range(30):
        messages = [*START, {"role": "user", "content": f"{number}" + ",x" * 2000}]
        read(recent, body_of(messages))
        assert read(recent, body_of([*messages, NEXT])) == len(messages)


def test_a_response_that_continues_a_stored_one_has_no_leading_system_text():
    recent = RecentRequests()
    read(recent, body_of(START, "input"), RESPONSES)
    assert read(recent, body_of(START, "input", ',"previous_response_id":"r"'), RESPONSES) == len(START)


def test_an_error_names_its_place_in_the_whole_body():
    recent, broken = RecentRequests(), body_of(START, after=",oops")
    read(recent, body_of(START))
    with pytest.raises(Failure, match=f"char {broken.index(b'oops')}"):
        recent.decode(SCOPE.tenant, broken, CHAT)


def test_nothing_is_shared_with_another_tenant_after_a_purge_or_beyond_the_bound():
    body, recent = body_of(START), RecentRequests(max_bytes=16 * MIN_BODY)
    assert [read(recent, body), read(recent, body)] == [0, len(START)]
    recent.forget(Purge(model="m"))
    assert read(recent, body) == 0
    assert [read(recent, body, scope=Scope(f"other {number}", "m")) for number in range(3)] == [0, 0, 0]
    assert read(recent, body) == 0


@pytest.mark.parametrize("seed", [1, 2**64])
def test_the_cache_key_does_not_depend_on_how_a_request_was_read(proxy, seed):
    def x_cache(body):
        return proxy.http.post("/v1/chat/completions", content=body).headers["x-cache"]

    first, second = (body_of(messages, after=f',"seed":{seed}') for messages in (START, [*START, NEXT]))
    assert [x_cache(first), x_cache(second)] == ["MISS", "MISS"]
    # Of two fields with one name the last counts, and such a body is read whole.
    assert x_cache(b'{"messages":[0],' + second[1:]) == "HIT"


def test_untouched_messages_keep_their_bytes():
    raw = b'{"messages": [{"role": "system", "content": "A"}, { "content":"caf\\u00e9", "role" :"user", "x":1.50}]}'
    body = RequestBody(raw, wire.parse(raw)[0])
    edited = body.edited({"messages": [{"role": "system", "content": "B"}, body.fields["messages"][1]]})
    assert edited.edited({"n": 1}).encode() == (
        b'{"messages":[{"role":"system","content":"B"},{ "content":"caf\\u00e9", "role" :"user", "x":1.50}],"n":1}'
    )
