"""Learns what a client takes off its last message before that joins the history: a reminder, or retrieved text."""

from msgspec import Struct

from proxy.prompt.prefixes import common_length

ANCHOR = 48  # characters


class Trim(Struct, frozen=True):
    """The text that stands around the part that comes back. It is only searched for, and never sent."""

    before: str = ""
    after: str = ""

    def applied(self, text: str) -> str:
        start, end = 0, len(text)
        # An anchor from a single example may include text that changes, so the longest part that is found counts.
        for at in range(len(self.before)):
            if (found := text.rfind(self.before[at:])) >= 0:
                start = found + len(self.before) - at
                break
        for length in range(len(self.after), 0, -1):
            if (found := text.find(self.after[:length], start + 1)) >= 0:
                end = found
                break
        return text[start:end] or text

    def refined(self, sent: str, returned: str) -> "Trim":
        """The trim that also fits this example."""
        if self.applied(sent) == returned:
            return self
        start = sent.rfind(returned) if returned else -1
        if start < 0:
            return Trim()
        before, after = sent[max(start - ANCHOR, 0) : start], sent[start + len(returned) :][:ANCHOR]
        common = Trim(
            before[len(before) - common_length(before[::-1], self.before[::-1]) :],
            after[: common_length(after, self.after)],
        )
        return common if common.applied(sent) == returned else Trim(before, after)
