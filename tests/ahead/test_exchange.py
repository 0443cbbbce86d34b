import pytest

from proxy.ahead.exchange import answer_forms
from proxy.dialects.registry import CHAT
from testkit.engine import completion
from testkit.proxy import chat_body

BLANKS = " " * 1_000_000  # a search that backtracks over these would hold the event loop for hours


@pytest.mark.parametrize(
    ("text", "plain"),
    [(" <think>a</think>\n b</think>", "b</think>"), ("a</think>b", "b"), (f"{BLANKS}a", f"{BLANKS}a")],
    ids=["a thought", "one that the template opened", "none, after many blanks"],
)
def test_the_plain_form_lacks_the_thought(text, plain):
    assert answer_forms(CHAT, chat_body(), completion(text))["plain"].messages[0]["content"] == plain
