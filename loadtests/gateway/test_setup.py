"""What the gateway's load tests rest on."""

from pkgutil import resolve_name

import pytest

from loadtests.gateway.watched import SMALL_BOUNDS
from testkit.workloads import Traffic, Workload


@pytest.mark.parametrize("name", SMALL_BOUNDS)
def test_each_bound_that_is_made_small_exists_and_is_larger(name):
    assert resolve_name(name) > SMALL_BOUNDS[name]


def test_every_setup_gets_every_turn_in_the_same_order():
    def answers(ordered):
        traffic = Traffic(Workload("any", clock=True, uneven=True, generations=2), conversations=20)
        return traffic.requests, [answer for _, _, answer in traffic.in_fixed_order(8, ordered=ordered)]

    requests, found = answers(ordered=False)
    assert (len(set(found)), found) == (requests, answers(ordered=True)[1])
