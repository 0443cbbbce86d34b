"""Finds the shape of each model's chat template: from a flag, an engine, a recording or a tokenizer."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from statistics import median
from typing import NamedTuple

from proxy.commands.explain.log import Logged
from proxy.config.settings import Settings
from proxy.engines.info import Retention
from proxy.engines.prefix_cache import USUAL_BYTES_PER_TOKEN
from proxy.pipeline.recording import EngineFacts
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.traits.render import Unavailable, UnknownKind, shape_from_tokenizer, shape_from_upstream

MAX_ASKED = 16  # models


class Template(NamedTuple):
    """A model's template. Only a recording tells the fields from `passed_probe` on."""

    shape: TemplateShape
    source: str
    """Where the shape is from, or why it is unknown."""
    on_unknown_server: bool = False
    """True if the engine was asked, and not recognised."""
    passed_probe: bool = False
    retention: Retention = Retention()
    bytes_per_token: float = USUAL_BYTES_PER_TOKEN


def parse_shape(text: str) -> TemplateShape:
    """Read a value of `ToolsAt`, one of `LateSystem`, or both with a comma between them. Raises `ValueError`."""
    words = [word.strip() for word in text.split(",")]
    tools = [place for place in ToolsAt if place in words]
    late = [handling for handling in LateSystem if handling in words]
    if len(tools) > 1 or len(late) > 1 or len(tools) + len(late) != len(words):
        raise ValueError(
            f"name where the tools stand ({', '.join(ToolsAt)}), what becomes of a later system message "
            f"({', '.join(LateSystem)}), or both, as in after-first-system,in-place"
        )
    default = TemplateShape()
    return TemplateShape(next(iter(tools), default.tools), next(iter(late), default.late_system))


class Templates:
    def __init__(
        self, settings: Settings, given: TemplateShape | None, *, asks_engine: bool, log: Iterable[Logged] = ()
    ) -> None:
        self._settings, self._given, self._asks_engine = settings, given, asks_engine
        self._asked = 0
        self._from_tokenizer = cache(_from_tokenizer)
        self._recorded: defaultdict[str, list[EngineFacts]] = defaultdict(list)
        for logged in log:
            if logged.engine:
                self._recorded[logged.model].append(logged.engine)

    def find(self, model: str) -> Template:
        """This blocks. A recording's last word on the model counts, since serving learns as it goes."""
        if not (recorded := self._recorded.get(model)):
            return self._shape(model, Template(TemplateShape(), "no --upstream, --tokenizer or --template was given"))
        last = recorded[-1]
        source = "the engine had not shown it" if last.template == TemplateShape() else "from the recording"
        found = self._shape(model, Template(last.template, source, last.kind == "generic"))
        return found._replace(
            passed_probe=last.passed_probe and found.shape == last.template,
            retention=last.retention,
            bytes_per_token=median(facts.bytes_per_token for facts in recorded),
        )

    def _shape(self, model: str, found: Template) -> Template:
        """The flag comes first. Then, as in serving, the engine, and then the model's tokenizer."""
        if self._given:
            return Template(self._given, "from --template")
        if self._asks_engine:
            found = self._from_engine(model)
        if (tokenizer := self.tokenizer(model)) and found.shape == TemplateShape():
            return self._from_tokenizer(tokenizer)._replace(on_unknown_server=found.on_unknown_server)
        return found

    def tokenizer(self, model: str) -> str | None:
        own = self._settings.models.get(model)
        return (own and own.tokenizer) or self._settings.tokenizer

    def _from_engine(self, model: str) -> Template:
        self._asked += 1
        if self._asked > MAX_ASKED:
            return Template(TemplateShape(), f"the engine is asked about the first {MAX_ASKED} models only")
        try:
            return Template(asyncio.run(shape_from_upstream(self._settings.upstreams()[0], model)), "from the engine")
        except Unavailable as error:
            return Template(TemplateShape(), f"the engine did not show it: {error}", isinstance(error, UnknownKind))


def _from_tokenizer(source: str) -> Template:
    try:
        return Template(shape_from_tokenizer(source), f"from the tokenizer {source}")
    except Exception as error:  # the libraries that load a tokenizer raise errors of many kinds
        return Template(TemplateShape(), f"the tokenizer {source} did not load ({type(error).__name__})")
