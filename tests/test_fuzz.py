"""A short run of each fuzzer. `python -m loadtests.fuzz` makes a long one."""

import pytest

from testkit.fuzz.sockets import FakeTransport, turns_until
from testkit.fuzz.targets import check, echo_server


@pytest.mark.parametrize(
    ("target", "seeds", "kinds"),
    [
        ("server", 400, {"200", "400", "closed"}),
        ("client", 600, {"answer", "failure"}),
        ("events", 200, {"stored", "relayed", "failure"}),
        ("lines", 200, {"stored", "relayed", "failure"}),
    ],
)
async def test_no_input_crashes_or_hangs_or_reads_differently_when_split(target, seeds, kinds):
    assert {await check(target, seed) for seed in range(seeds)} == kinds


async def test_no_more_is_read_while_pipelined_requests_wait():
    transport = FakeTransport(protocol := echo_server())
    protocol.data_received(b"GET / HTTP/1.1\r\n\r\n" * 20)
    await turns_until(lambda: transport.reading)
    assert transport.written.count(b"200 OK") >= 19
    transport.close()
