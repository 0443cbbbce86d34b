"""Templates get what `transformers` and the engines give them."""

import json

import pytest
from jinja2 import TemplateError

from proxy.engines.profiles import LLAMACPP, SGLANG, VLLM
from proxy.tokens.ids import pack
from proxy.tokens.rendering import render_chat
from proxy.tokens.tokenizer import load
from tests.tokens import models

HELLO = {"role": "user", "content": "Hello"}
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
ROLES = "{% for m in messages %}{{ m.role }}={{ m.content }};{% endfor %}"
TOOLS = [{"function": {"strict": True, "parameters": {"z": 1, "a": "<é>"}, "name": name}} for name in "fg"]


@pytest.fixture
def render(tmp_path):
    def render(template, *messages, engine=VLLM, **request):
        tokenizer = load(models.save(tmp_path, models.byte_level(0), chat_template=template))
        return render_chat(tokenizer, {"messages": list(messages or [HELLO]), **request}, engine.rendering_rules).text

    return render


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ eos_token }}{{ bos_token }}", "<|im_end|>"),
        ("  {% if true %}\na\n  {% endif %}\nb", "a\nb"),
        ("{% for n in range(5) %}{% if n == 2 %}{% break %}{% endif %}{{ n }}{% endfor %}", "01"),
        ("{% generation %}a{% endgeneration %}", "a"),
        ("{{ {'b': '<é>', 'a': 1} | tojson }}", '{"b": "<é>", "a": 1}'),
        ("{{ strftime_now('%Y') | length }}", "4"),
        (
            "{{ tools is none }} {{ messages[0].tool_calls is defined }} {{ messages[0].get('role') }}",
            "True False user",
        ),
    ],
)
def test_the_environment(render, template, text):
    assert render(template) == text


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages[0].__class__.__mro__ }}",
        "{{ messages[0].update(role='x') }}",
        "{% for m in messages %}{{ loop._iterator.a }}{% endfor %}",
        "{{ namespace().__class__.a }}",
        "{{ '{0.__class__.a}'.format(1) }}",
    ],
)
def test_a_template_stays_in_its_sandbox(render, template):
    with pytest.raises(TemplateError, match="unsafe"):
        render(template)


def test_template_arguments(render):
    template = "{{ enable_thinking }} {{ reasoning_effort }} {{ messages | length }}"
    assert render(template, chat_template_kwargs={"enable_thinking": False, "messages": []}) == "False  1"
    assert render(template, reasoning_effort="low") == "True low 1"


@pytest.mark.parametrize(("engine", "text"), [(VLLM, "user=a\nb;"), (SGLANG, "user=a b;")])
def test_text_parts_are_joined_for_a_template_of_strings(render, engine, text):
    assert render(ROLES, {"role": "user", "content": PARTS}, engine=engine) == text


def test_vllm_skips_empty_parts(render):
    assert (
        render(ROLES, {"role": "user", "content": [PARTS[0], {"type": "text", "text": ""}, PARTS[1]]}) == "user=a\nb;"
    )


def test_tokens_that_only_the_configuration_adds(tmp_path):
    specification, _ = model = models.byte_level()
    id = specification["added_tokens"][-1]["id"] + 1
    tokenizer = load(models.save(tmp_path, model, added_tokens_decoder={id: models.added("<|image|>")}))
    assert tokenizer.encode("<|image|>") == pack([id])


def test_a_template_that_loops_over_content_gets_parts(render):
    template = "{% for m in messages %}{% for part in m['content'] %}({{ part.text }}){% endfor %}{% endfor %}"
    assert render(template, {"role": "user", "content": PARTS}, HELLO) == "(a)(b)(Hello)"


@pytest.mark.parametrize(
    ("engine", "text"),
    [
        (VLLM, "system=a\n\nb;user=Hello;"),
        (LLAMACPP, "system=a;user=Hello;system=b;"),
        (SGLANG, "system=a;user=Hello;developer=b;"),
    ],
)
def test_the_developer_role(render, engine, text):
    messages = [{"role": "system", "content": "a"}, HELLO, {"role": "developer", "content": "b"}]
    assert render(ROLES, *messages, engine=engine) == text


def test_vllm_drops_the_billing_line(render):
    system = {"role": "system", "content": "x-anthropic-billing-header: cch=1\nBe kind."}
    assert render(ROLES, system) == "system=Be kind.;"
    assert "cch=1" in render(ROLES, system, engine=LLAMACPP)


def test_tools_are_written_as_each_engine_writes_them(render):
    template, parameters = "{{ tools[0].function | tojson }}", '"parameters": {"z": 1, "a": "<é>"}'
    assert render(template, tools=TOOLS) == f'{{"name": "f", "description": null, {parameters}, "strict": true}}'
    assert render(template, tools=TOOLS, engine=LLAMACPP) == f'{{"name": "f", "description": "", {parameters}}}'
    chosen = {"type": "function", "function": {"name": "g"}}
    assert json.loads(render(template, tools=TOOLS, tool_choice=chosen, engine=SGLANG))["name"] == "g"


@pytest.mark.parametrize(("arguments", "text"), [('{"b":1,"a":2}', '{"b": 1, "a": 2}'), ("", "{}"), ("{oops", "{}")])
def test_the_arguments_of_a_call_become_an_object(render, arguments, text):
    message = {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": arguments}}]}
    template = "{{ messages[0].content }}{{ messages[0].tool_calls[0].function.arguments | tojson }}"
    assert render(template, message) == text
    assert message["tool_calls"][0]["function"]["arguments"] == arguments


def test_a_prefill_is_left_open(render):
    prefill = {"role": "assistant", "content": "One, "}
    assert render(ROLES, prefill) == "assistant=One, ;"
    assert render(ROLES, prefill, continue_final_message=True) == "assistant=One, "
    assert render(ROLES, prefill, engine=LLAMACPP) == "assistant=One, "
    assert render(ROLES.replace("content", "content | trim"), prefill, continue_final_message=True) == "assistant=One,"


def test_named_templates(render):
    named = [{"name": "default", "template": "plain"}, {"name": "tool_use", "template": "with tools"}]
    assert (render(named), render(named, tools=TOOLS)) == ("plain", "with tools")


def test_a_template_file_comes_first_however_it_was_saved(render, tmp_path):
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n")
    assert render("from the config") == "a\nb"


def test_sglang_keeps_the_order_of_a_tools_keys_and_always_opens_the_answer(render):
    template = "{{ tools[0].function | list }} {{ add_generation_prompt }}"
    texts = [render(template, engine=engine, tools=TOOLS, add_generation_prompt=False) for engine in (SGLANG, VLLM)]
    assert texts == [
        "['strict', 'parameters', 'name', 'description'] True",
        "['name', 'description', 'parameters', 'strict'] False",
    ]
