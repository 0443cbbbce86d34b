import asyncio
import random
from dataclasses import replace

import pytest

from proxy.engines.admission import Availability
from proxy.engines.balancing import EngineLoad, PrefixHolders, choose
from proxy.engines.route_keys import TURNS_SEARCHED, RouteKeys
from proxy.engines.routing import Router
from proxy.prompt.parts import Prompt, Scope, Tail, Turn
from proxy.telemetry.metrics import Metrics
from testkit.simulation import MAX_IMBALANCE, MAX_POINTS_LOST, SharedStore, fleet, replicas, simulate
from testkit.workloads import WORKLOADS, Traffic, Workload

SCOPE = Scope("tenant", "m")
AT_HOME = PrefixHolders(["home"], exchanges=2)


def idle(*names):
    return [EngineLoad(name, 0, Availability.PLACE, 0) for name in names]


def prompt(system, *turns):
    return Prompt((system,) if system else (), (), [Turn("user", text) for text in turns], Tail.USER)


def finds(later, earlier, scope=SCOPE):
    """How many of the prefixes that were noted of the earlier prompt the later one looks up."""
    noted = {prefix.name for prefix in RouteKeys().of(SCOPE, earlier) if prefix.noted}
    return len(noted & {prefix.name for prefix in RouteKeys().of(scope, later)})


@pytest.mark.parametrize("length", [2, TURNS_SEARCHED - 1, TURNS_SEARCHED, 100])
def test_the_next_turn_finds_the_previous_request_even_if_its_last_turn_changed(length):
    turns = ["a"] * length
    assert finds(prompt("", *turns, "b", "c"), prompt("", *turns)) >= 2
    assert finds(prompt("", *turns, "b", "c"), prompt("", *turns[1:], "moved text, a")) >= 1
    assert finds(prompt("", *turns, "b", "c"), prompt("", *turns), Scope("other", "m")) == 0


def test_questions_about_one_document_find_each_other():
    assert finds(prompt("", "d" * 5000 + "Who?"), prompt("", "d" * 5000 + "Why?")) == 2
    assert finds(prompt("", "Who?"), prompt("", "Why?")) == 0


def test_a_prefix_has_the_name_that_it_is_stored_under_since_version_1():
    keys = RouteKeys().of(SCOPE, prompt("Be brief.", *(f"Turn {number}" for number in range(30))))
    assert keys[0].name == "ad2a86dc4c4d2ef97adc25b0f802105b"


def test_a_prompt_of_nothing_has_a_key():
    assert len(RouteKeys().of(SCOPE, prompt(""))) == 1


@pytest.mark.parametrize("seed", range(8))
def test_a_conversation_has_the_same_keys_whatever_is_remembered_of_it(seed):
    rng, keys, turns = random.Random(seed), RouteKeys(), []
    for _ in range(20):
        turns = rng.choice([turns, turns, turns, turns[:-1], turns[:-3], turns[2:]])
        turns = turns + [str(rng.random()) * rng.choice([0, 1, 300]) for _ in range(rng.choice([0, 1, 2, 2, 24, 25]))]
        scope, own = rng.choice([SCOPE, Scope("other", "m")]), prompt(rng.choice(["", "Be brief. " * 2000]), *turns)
        assert keys.of(scope, own) == RouteKeys().of(scope, own)


def test_adding_or_losing_an_engine_moves_only_its_share_of_new_prefixes():
    openings = [RouteKeys().of(SCOPE, prompt(f"Application {number}"))[-1].name.encode() for number in range(1000)]
    four, five = (
        [choose(idle(*names), opening, PrefixHolders()) for opening in openings] for names in ("abcd", "abcde")
    )
    moved = [after for before, after in zip(four, five, strict=True) if before != after]
    assert set(moved) == {"e"}
    assert 150 < len(moved) < 250


def test_a_conversation_stays_at_home_until_that_is_much_busier():
    def choice(load, availability=Availability.PLACE):
        return choose(
            [EngineLoad("home", load, availability, 100), EngineLoad("other", 10, Availability.PLACE, 90)],
            b"x",
            AT_HOME,
        )

    assert [choice(0), choice(27), choice(28), choice(4, Availability.QUEUE)] == ["home", "home", "other", "other"]


def test_a_conversation_that_leaves_a_busy_engine_goes_to_no_other_as_busy():
    old = [EngineLoad(name, 5, Availability.PLACE, 500, 20) for name in ("home", "other")]
    assert choose([*old, EngineLoad("new", 1, Availability.PLACE, 100, 40)], b"x", AT_HOME) == "new"


def test_when_all_engines_are_full_a_conversation_queues_at_home_if_it_can():
    def choice(availability):
        return choose(
            [EngineLoad("home", 30, availability, 100), EngineLoad("other", 25, Availability.QUEUE, 90)], b"x", AT_HOME
        )

    assert [choice(Availability.QUEUE), choice(Availability.NONE)] == ["home", "other"]


def test_a_home_that_is_gone_is_replaced():
    assert choose(idle("a"), b"x", PrefixHolders(["gone"])) == "a"


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
async def test_four_engines_reuse_as_much_as_one_with_all_their_cache(workload):
    async def run(engines, routers):
        traffic = Traffic(replace(workload, generations=min(workload.generations, 2)))
        return await simulate(traffic, fleet(traffic, engines), routers=routers, concurrency=16)

    single, routed = await run(1, ()), await run(4, replicas(2))
    assert routed.reuse > single.reuse - MAX_POINTS_LOST
    assert routed.imbalance < MAX_IMBALANCE


async def test_a_burst_of_conversations_is_spread_evenly_whatever_came_before():
    routers = replicas(1)
    for seed in range(3):
        traffic = Traffic(Workload("uneven", uneven=True), seed=seed)
        assert (await simulate(traffic, fleet(traffic), routers=routers)).imbalance < MAX_IMBALANCE


async def test_conversations_that_start_together_on_the_same_examples_are_spread():
    class DistantStore(SharedStore):
        async def get_many(self, keys):
            values = await super().get_many(keys)
            await asyncio.sleep(0)
            return values

    router, engines = Router(DistantStore(1 << 20), Metrics()), fleet(Traffic(Workload("any"), conversations=1))

    async def start(number):
        return router.pick(await router.look_up(SCOPE, prompt("S", "example", "answer", str(number))), engines).name

    first = await start(0)
    assert (await asyncio.gather(*map(start, range(1, 100)))).count(first) < 30


@pytest.mark.parametrize("count", [1, 2])
async def test_a_few_conversations_that_share_little_do_not_pile_up_on_one_engine(count):
    traffic = Traffic(Workload("short system prompt", system=1), conversations=12)
    assert (await simulate(traffic, fleet(traffic, 2), routers=replicas(count))).imbalance < 1.4


async def test_a_lone_conversation_never_leaves_its_engine():
    traffic = Traffic(Workload("lone"), conversations=1)
    conversation = traffic.take()
    conversation.turns *= 20
    traffic.answered(conversation)
    traffic.requests = 119
    assert sorted((await simulate(traffic, fleet(traffic), routers=replicas(1))).calls) == [0, 0, 0, 119]


@pytest.mark.parametrize("up_at_first", [True, False], ids=["lost", "added"])
async def test_an_engine_that_is_lost_or_added_moves_only_its_share_of_conversations(up_at_first):
    traffic = Traffic(Workload("plain", generations=2))
    *others, changing = engines = fleet(traffic)

    def switch(number):
        changing.up = (number < traffic.requests // 2) == up_at_first

    await simulate(traffic, engines, routers=replicas(1), concurrency=8, before_request=switch)
    visited = [{id(conversation) for conversation in engine.conversations} for engine in others]
    assert sum(map(len, visited)) - len(set().union(*visited)) <= 4, "moves between the engines that stayed"
    assert len({id(conversation) for conversation in changing.conversations} & set().union(*visited)) < 60
    assert len(changing.conversations) > traffic.requests / 2 / 4 / 2, "it fills up with new conversations"


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("seed", range(3))
async def test_an_idle_pool_spreads_new_conversations_and_moves_none(count, seed):
    traffic = Traffic(Workload("one system prompt", uneven=bool(seed)), conversations=7, seed=seed)
    engines = fleet(traffic, count)
    await simulate(traffic, engines, routers=replicas(1))
    held = [len({id(conversation) for conversation in engine.conversations}) for engine in engines]
    assert sum(held) == 7
    assert max(held) - min(held) == 1


async def test_questions_about_one_document_stay_on_the_engine_that_read_it():
    [router], engines = replicas(1), fleet(Traffic(Workload("any"), conversations=1))
    questions = [prompt("Be brief.", "d" * 5000 + f"Question {number}") for number in range(7)]
    assert len({router.pick(await router.look_up(SCOPE, question), engines).name for question in questions}) == 1
