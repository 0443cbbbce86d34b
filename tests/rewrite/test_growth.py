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


def calls_for(requests):
    front, done = Front(IN_PLACE), 0

    def count(frame, event, _):
        nonlocal done
        done += event == "call"

    sys.setprofile(count)
    try:
        for request in requests:
            front.send(request)
    finally:
        sys.setprofile(None)
    return done


def sections(count):
    return handbook([f"{THINGS[at % 11]} {at}" for at in range(count)])


def work(shape, count):
    return calls_for([chat(shape(sections(count), number), f"Hello, member {number} here.") for number in range(2)])


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES.keys())
def test_four_times_the_text_takes_at_most_about_four_times_the_work(shape):
    work(shape, 10)  # the first review in a process compiles its patterns
    assert work(shape, 200) < 4.5 * work(shape, 50)


def test_a_user_message_of_a_megabyte_takes_no_more_work_than_a_short_one():
    def asking(text):
        return calls_for([chat(None, f"Ticket: {number}\n\n{text}") for number in range(3)])

    short = sections(20)
    assert asking(short * (1_400_000 // len(short))) <= asking(short)
