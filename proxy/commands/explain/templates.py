"""Finds the shape of each model's chat template: from a flag, an engine or a tokenizer."""

import asyncio
from functools import cache
from typing import NamedTuple

from proxy.config.settings import Settings
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.traits.render import Unavailable, UnknownKind, shape_from_tokenizer, shape_from_upstream

MAX_ASKED = 16  # models


class Template(NamedTuple):
    shape: TemplateShape
    source: str
    """Where the shape is from, or why it is unknown."""
    on_unknown_server: bool = False
    """True if the engine was asked, and not recognised."""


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
    def __init__(self, settings: Settings, given: TemplateShape | None, *, asks_engine: bool) -> None:
        self._settings, self._given, self._asks_engine = settings, given, asks_engine
        self._asked = 0
        self._from_tokenizer = cache(_from_tokenizer)

    def find(self, model: str) -> Template:
        """The flag comes first. Then, as in serving, the engine, and then the model's tokenizer. This blocks."""
        if self._given:
            return Template(self._given, "from --template")
        found = Template(TemplateShape(), "no --upstream, --tokenizer or --template was given")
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
