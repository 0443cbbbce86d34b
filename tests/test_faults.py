"""A short run of `loadtests.faults`."""

from testkit.faults.engines import FAULTS
from testkit.faults.run import PATHS, run
from testkit.proxy import in_thread

EVERY_FAULT = {*FAULTS, "hidden abort", "restart", "Redis frozen"} - {"none"}
MAX_SECONDS = 60


def test_every_hit_is_a_whole_answer_whatever_fails():
    covered_at = []

    def is_enough(report, seconds):
        if set(report.ledger.faults) >= EVERY_FAULT and set(report.count("hit")) == set(PATHS):
            covered_at.append(len(report.results))
        # Further requests meet whatever the last fault left in the cache.
        return seconds > MAX_SECONDS or (covered_at and len(report.results) > covered_at[0] + 400)

    report = run(in_thread, 0, is_enough)
    assert report.wrong == []
    assert all(report.checks().values()), report.checks()
    assert set(report.ledger.faults) == EVERY_FAULT
