"""Asks the built-in questions as sent and with their changing text in each place, and counts the right answers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil
from typing import NamedTuple

from rich.console import Console

from proxy.commands.bench.errors import Refused, printable
from proxy.commands.bench.exchange import ApiRequest
from proxy.commands.bench.plan import choose_model
from proxy.commands.bench.progress import ProgressDisplay
from proxy.commands.explain.dry_run import Setup
from proxy.commands.verify.asking import OUT_OF_TIME, Asker, LeftOut
from proxy.commands.verify.intervals import paired_difference
from proxy.commands.verify.options import PlaceChoice, VerifyOptions
from proxy.commands.verify.questions.places import chosen_place, moved
from proxy.commands.verify.questions.scenes import QUESTIONS_PER_SCENE, SHAPES, Scene, SceneQuestion
from proxy.commands.verify.report import PairedScore, PlaceReport, QuestionsReport
from proxy.commands.verify.setups import find_setups
from proxy.config.settings import Settings
from proxy.dialects.registry import CHAT
from proxy.prompt.template import LateSystem, ToolsAt
from proxy.rewrite.policy import LATE_SYSTEM, Place
from proxy.traits.asking import without_thinking

QUESTIONS = 360
TEXT_TOKENS, CALL_TOKENS = 32, 64
NAMES = {Place.AFTER_TOOLS: "late-system, before the turns", Place.BESIDE_LAST: "late-system, by the last message"}


class Result(NamedTuple):
    shape: str
    topic: str
    right: Mapping[Place, bool]


async def verify_built_in(
    asker: Asker, settings: Settings, options: VerifyOptions, console: Console
) -> QuestionsReport:
    model = await choose_model(asker.caller, options.model, [])
    console.print(f"Using the model {printable(model)}" + ("" if options.model else "; --model picks another"))
    [(setup, model_report)] = await find_setups(asker, model, [""], settings, console)
    shapes = [shape for shape in SHAPES if not (shape.has_tools and setup.template.tools is ToolsAt.NOWHERE)]
    is_on = setup.options.mode != "off"
    defaults = {shape.name: chosen_place(shape, setup.policy) if is_on else Place.STAY for shape in shapes}
    compared = _places(options.places, setup)
    rounds = ceil((options.requests or QUESTIONS) / (len(shapes) * QUESTIONS_PER_SCENE))
    total, fields = rounds * len(shapes) * QUESTIONS_PER_SCENE, without_thinking(asker.caller.engine)
    results: list[Result] = []
    left_out = LeftOut()

    async def is_right(scene: Scene, question: SceneQuestion, place: Place) -> bool:
        query = ApiRequest(CHAT, moved(scene, scene.request(question.turns), place) | fields)
        limit = options.max_tokens or (CALL_TOKENS if question.tool else TEXT_TOKENS)
        return question.is_answered_by(await asker.ask(query, model, limit))

    async def play(scene: Scene) -> None:
        progress.begin("Asking questions")
        places = dict.fromkeys([Place.STAY, defaults[scene.shape.name], *compared])
        try:  # a place's questions come in a row, so the engine reads their prefix once
            marks = {place: [await is_right(scene, one, place) for one in scene.questions] for place in places}
        except Refused as refusal:
            left_out.add(refusal.cause.rstrip("."), len(scene.questions))
            return
        for at, question in enumerate(scene.questions):
            results.append(Result(scene.shape.name, question.topic, {place: marks[place][at] for place in places}))

    with ProgressDisplay(console, rounds * len(shapes)) as progress:
        await asker.each((shape.scene(number) for number in range(rounds) for shape in shapes), play)
    left_out.add(OUT_OF_TIME, total - len(results) - left_out.total())
    rows = {PlaceChoice.DEFAULT.value: defaults} | {_name(place): dict.fromkeys(defaults, place) for place in compared}
    reports = [_place_report(name, places, results) for name, places in rows.items() if results]
    return QuestionsReport(
        model_report, {shape: _name(own) for shape, own in defaults.items()}, dict(left_out), reports
    )


def _places(wished: Sequence[PlaceChoice], setup: Setup) -> list[Place]:
    closed = {
        Place.STAY,
        Place.SORTED,
        Place.CUT,
        *(() if setup.template.late_system is LateSystem.IN_PLACE else LATE_SYSTEM),
    }
    return [place for place in Place if place not in closed and (not wished or place.setting in wished)]


def _name(place: Place) -> str:
    return NAMES.get(place, place.setting)


def _place_report(name: str, places: Mapping[str, Place], results: Sequence[Result]) -> PlaceReport:
    """`places` has the place for each shape."""

    def score(own: Iterable[Result]) -> PairedScore:
        marks = [(result.right[Place.STAY], result.right[places[result.shape]]) for result in own]
        lost, gained, kept = marks.count((True, False)), marks.count((False, True)), marks.count((True, True))
        return PairedScore(
            len(marks), kept + lost, kept + gained, lost, gained, paired_difference(gained, lost, len(marks))
        )

    def scores_by(key: Callable[[Result], str]) -> dict[str, PairedScore]:
        groups = defaultdict(list)
        for result in results:
            groups[key(result)].append(result)
        return {label: score(groups[label]) for label in sorted(groups)}

    return PlaceReport(name, score(results), scores_by(lambda one: one.shape), scores_by(lambda one: one.topic))
