"""Judging a call by the engine's count for the prompt that follows it."""

import pytest

from proxy.ahead.latest_call import LatestCall
from proxy.engines.info import Profile, Retention
from proxy.engines.prefix_cache import PrefixCache

PROFILE = Profile(retention=Retention(slots=1), checkpoints=(4, 516))
HISTORY, ANSWER = b"h" * 9000, b"a" * 450  # 2,000 and 100 tokens


@pytest.mark.parametrize(
    ("following", "cached", "verdicts"),
    [
        ((HISTORY, ANSWER, b"new"), 2096, [True]),
        ((HISTORY, ANSWER, b"new"), 1584, [False]),
        ((HISTORY, b"another form of the answer"), 1584, [True]),
        ((HISTORY, b"another form of the answer"), 500, [False]),
        ((HISTORY[:4000], b"another history"), 0, []),
    ],
)
def test_a_call_is_judged_also_if_the_request_differs_at_its_end(following, cached, verdicts):
    cache, heard = PrefixCache(PROFILE.retention), []
    held, _ = cache.insert((HISTORY, ANSWER))
    if call := LatestCall(cache, held, 2100, True, heard.append).before(following):
        call.check_request(PROFILE, cached)
    assert heard == verdicts
