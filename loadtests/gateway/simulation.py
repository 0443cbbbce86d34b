"""Warmfront's routing over modelled engines, without sockets, to try many workloads and seeds quickly."""

import argparse
import asyncio
from collections.abc import Sequence

from proxy.engines.routing import Router
from testkit.simulation import CACHED_SHARE, ENGINES, Result, fleet, replicas, simulate
from testkit.workloads import WORKLOADS, Traffic, Workload


async def compare(workload: Workload, seeds: int, share: float) -> str:
    async def run(seed: int, engines: int, routers: Sequence[Router], concurrency: int) -> Result:
        traffic = Traffic(workload, seed=seed)
        return await simulate(traffic, fleet(traffic, engines, share), routers=routers, concurrency=concurrency)

    cells = []
    for concurrency, routers in ((1, replicas(1)), (32, replicas(2))):
        lost, imbalance = [], []
        for seed in range(seeds):  # each meets the routers as the one before left them
            single = await run(seed, 1, (), concurrency)
            routed = await run(seed, ENGINES, routers, concurrency)
            lost.append(single.reuse - routed.reuse)
            imbalance.append(routed.imbalance)
        cells.append(f"{max(lost):.1f} | {max(imbalance):.2f}")
    return f"| {workload.name} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--share", type=float, default=CACHED_SHARE, help="of the text that the caches can hold")
    options = parser.parse_args()
    print("| worst seed | points lost, sequential | busiest | points lost, 32 at once, 2 replicas | busiest |")
    for workload in WORKLOADS:
        print(asyncio.run(compare(workload, options.seeds, options.share)), flush=True)
