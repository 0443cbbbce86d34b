"""The load test of the rewriter measures something only while its prompts are rewritten."""

import pytest

from loadtests import rewriting


@pytest.mark.parametrize("shape", [rewriting.system_text, rewriting.user_message, rewriting.tools, rewriting.documents])
def test_each_shape_is_rewritten(shape):
    assert rewriting.serve([shape(40_000, number) for number in range(rewriting.REQUESTS)])
