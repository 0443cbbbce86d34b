"""Chat templates that treat tools and system messages in the ways that real ones do."""

TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
TOOLS = "{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}"
ANSWER = "<|im_start|>assistant\n"
HEAD = "<|im_start|>system\n{{ messages[0].content }}\n\n" + TOOLS + "<|im_end|>\n"


def after_head(turn, answer=ANSWER):
    """The first system message, the tools, and then `turn` for each other message."""
    return HEAD + "{% for m in messages[1:] %}" + turn + "{% endfor %}" + answer


def with_late(late):
    return after_head("{% if m.role == 'system' %}" + late + "{% else %}" + TURN + "{% endif %}")


IN_PLACE = after_head(TURN)
PLAIN = "{% for m in messages %}" + TURN + "{% endfor %}" + ANSWER
TOOLS_FIRST = "{% if tools %}<|im_start|>system\n" + TOOLS + "<|im_end|>\n{% endif %}" + PLAIN
TOOLS_LAST = "{% for m in messages %}{% if loop.last %}" + TOOLS + "{% endif %}" + TURN + "{% endfor %}" + ANSWER
GATHERING = (
    "{% for m in messages if m.role == 'system' %}{{ m.content }}\n\n{% endfor %}" + TOOLS
    + "{% for m in messages if m.role != 'system' %}" + TURN + "{% endfor %}" + ANSWER
)  # fmt: skip
RAISING = with_late("{{ raise_exception('System text must come first.') }}")
RAISING_WITH_TOOLS = with_late("{% if tools %}{{ raise_exception('One system message.') }}{% endif %}" + TURN)
DROPPING = with_late("")
AS_USER = with_late("<|im_start|>user\n<system-note>{{ m.content }}</system-note><|im_end|>\n")
WITHOUT_ROLE = with_late("{{ m.content }}\n")
FORGETTING_FIRST = (
    "<|im_start|>system\n{{ (messages | selectattr('role', 'eq', 'system') | list)[-1].content }}" + TOOLS
    + "{% for m in messages if m.role != 'system' %}" + TURN + "{% endfor %}" + ANSWER
)  # fmt: skip
ANSWERING_ONLY_OTHERS = after_head(TURN, "{% if messages[-1].role != 'system' %}" + ANSWER + "{% endif %}")
# As in Llama 3: with tools, the second message is taken for the user's, whatever its role.
TOOLS_IN_SECOND_MESSAGE = (
    "{% for m in messages %}{% if tools and loop.index == 2 %}<|im_start|>user\n" + TOOLS
    + "{{ m.content }}<|im_end|>\n{% else %}" + TURN + "{% endif %}{% endfor %}" + ANSWER
)  # fmt: skip
WITHOUT_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role.') }}{% endif %}" + PLAIN
