"""Text of any length in the shape of real prompts. Texts of different seeds have few sentences in common."""

import random

WHO = ("the customer", "a courier", "the depot", "an auditor", "the supplier", "a manager", "the café", "a reseller")
DOES = ("reports", "disputes", "cancels", "asks about", "returns", "renews", "upgrades", "can't find", "splits")
WHAT = ("an order", "a refund", "the invoice", "a gift card", "the warranty", "a delivery", "the contract", "a deposit")
WHEN = ("before dispatch", "after a holiday", "by telephone", "from abroad", "twice in a week", "without a receipt")
TASK = ("confirm", "look up", "never change", "write down", "explain", "double-check", "escalate", "summarise")
ITEM = ("the address", "the amount", 'the "status" field', "the tax rate", "their consent", "the stock", "the deadline")
HOW = ("at once", "in plain words", "before you answer", "with the billing team", "and say so", "unless it is closed")


def sentence(rng: random.Random) -> str:
    who, does, what, when, task, item, how = (rng.choice(words) for words in (WHO, DOES, WHAT, WHEN, TASK, ITEM, HOW))
    return f"If {who} {does} {what} {when}, {task} {item} {how}."


def paragraph(rng: random.Random, characters: int) -> str:
    text = sentence(rng)
    while len(text) < characters:
        text += " " + sentence(rng)
    return text


def system_prompt(rng: random.Random, characters: int) -> str:
    """A policy in Markdown, with headings, paragraphs and lists."""
    lines = ["You are the support assistant of a mail-order shop. Follow this policy."]
    length = len(lines[0])
    while length < characters:
        if len(lines) % 8 == 1:
            line = f"\n## Part {len(lines) // 8 + 1}\n\n{paragraph(rng, 150)}\n"
        else:
            line = f"- {sentence(rng)}"
        lines.append(line)
        length += len(line) + 1
    return "\n".join(lines)
