import json
import random

import pytest

from proxy.ahead.positions import rendered_before, text_start
from proxy.engines.prefix_cache import as_read
from proxy.prompt.parts import Prompt, Tail, Turn
from proxy.prompt.template import TemplateShape, ToolsAt
from testkit import prose


def rendering_of(system, tools, said):
    """Another spelling of the tools, and other markup, than the parts have."""
    listed = "\n".join(json.dumps(tool, indent=1) for tool in tools)
    return f"<s>Tools:\n{listed}\n\n{system}</s><u>{said}</u><a>".encode()


@pytest.mark.parametrize("seed", range(20))
def test_two_prompts_share_the_rendering_up_to_where_their_parts_branch(seed):
    rng = random.Random(seed)
    lines = [prose.sentence(rng) for _ in range(12)] * 2
    tools = [{"name": f"f{at}", "description": prose.sentence(rng)} for at in range(6)]
    other_lines, other_tools = list(lines), list(tools)
    if seed % 2:
        other_lines[rng.randrange(1, len(lines))] = "Zürich is closed."
    else:
        other_tools[rng.randrange(1, len(tools))] = {"name": "other"}
    texts, renderings = [], []
    for own_lines, own_tools in ((lines, tools), (other_lines, other_tools)):
        prompt = Prompt(("\n".join(own_lines),), own_tools, [Turn("user", "Hello")], Tail.USER)
        texts.append(b"".join(as_read(prompt, TemplateShape(ToolsAt.FIRST))))
        renderings.append(rendering_of(prompt.system[0], own_tools, "Hello"))
    branch, shared = (
        next(at for at, (a, b) in enumerate(zip(*two, strict=False)) if a != b) for two in (texts, renderings)
    )
    start = rendered_before(texts[0], branch, renderings[0])
    assert renderings[1].startswith(start)
    assert shared - 80 < len(start)


def test_the_templates_text_before_a_message_belongs_to_the_prefix():
    parts = as_read(Prompt(("Answer questions about the shop.",), (), [Turn("user", "Hi")], Tail.USER), TemplateShape())
    rendering = rendering_of("Answer questions about the shop.", [], "Hi")
    assert rendered_before(b"".join(parts), text_start(parts, 1), rendering).endswith(b"shop.</s><u>")


def test_text_that_the_rendering_lacks_has_no_position():
    assert rendered_before(b"Answer questions about the shop.", 30, b"Something else altogether.") == b""
