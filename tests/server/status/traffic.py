"""Prompts and settings for the tests of the status page."""

ADMIN = {"authorization": "Bearer token"}
MARKUP = "</pre><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"> &amp;"
TITLE = "You answer questions about the railway."
RULES = f"{TITLE}\n" + "".join(f"Platform {number} serves trains to the coast.\n" for number in range(60))
TENANTS = {
    "shop": {"keys": ["shop"]},
    "desk": {"keys": ["desk"]},
    "lab": {"keys": ["lab"], "rewrite": "observe"},
    "help": {"keys": ["help"], "rewrite": "full"},
}


def key(tenant):
    return {"x-api-key": tenant}


def messages(system, *turns):
    """The turns are the user's and the assistant's by turns."""
    said = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    return [{"role": "system", "content": system}, *said]


def clocked(minute, *turns, system=RULES):
    return messages(f"Current time: 09:{minute:02}\n\n{system}", *turns or [f"Question {minute}"])


def ask(proxy, prompt, **options):
    """Returns the rewrite."""
    return proxy.chat(messages=prompt, stream=True, **options).headers["x-warmfront-rewrite"]


def teach(proxy, system=RULES, **options):
    """Three questions under a clock, which then moves to the end of the system text."""
    rewrites = [ask(proxy, clocked(minute, system=system), **options) for minute in range(3)]
    assert rewrites[-1] == "system-end"


def converse(proxy, turns, **options):
    """These turns of one conversation, whose clock moves with each. Returns the last rewrite."""
    history = [f"Message {number}. {'Tell me more. ' * 20}" for number in range(2 * max(turns) + 1)]
    return [ask(proxy, clocked(turn, *history[: 2 * turn + 1]), **options) for turn in turns][-1]
