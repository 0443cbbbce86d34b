"""A review grows no faster than the text. Its work is counted in calls, not timed."""

import re
import sys

import pytest

from tests.rewrite.traffic import IN_PLACE, THINGS, Front, chat, handbook

SHAPES = {
    "a clock and a profile": lambda text, n: f"Time: 09:30:0{n}\n\n<member>\nCard: {n}\n</member>\n\n{text}",
    "a change in every section": lambda text, n: text.replace("two weeks", f"{n} weeks"),
    "changes all along one line": lambda text, n: re.sub(r"[#\s]+", " ", text).replace("two weeks", f"{n} weeks"),
}


def work(shape, sections):
    text, front, done = handbook([f"{THINGS[at % 11]} {at}" for at in range(sections)]), Front(IN_PLACE), 0

    def count(frame, event, _):
        nonlocal done
        done += event == "call"

    sys.setprofile(count)
    try:
        for number in range(2):
            front.send(chat(shape(text, number), f"Hello, member {number} here."))
    finally:
        sys.setprofile(None)
    return done


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES.keys())
def test_four_times_the_text_takes_at_most_about_four_times_the_work(shape):
    assert work(shape, 200) < 4.5 * work(shape, 50)
