"""The shapes of the configured tokenizers' templates, for engines that do not show their own."""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future

from proxy.engines.own_calls import Unavailable
from proxy.prompt.template import TemplateShape
from proxy.traits.render import shape_from_tokenizer


class ConfiguredShapes:
    def __init__(self, by_model: Mapping[str, str], default: str | None) -> None:
        self._by_model = by_model
        self._default = default
        self._shapes: dict[str, Future[TemplateShape]] = {}

    def source(self, *names: str) -> str | None:
        """The tokenizer of a model that goes by these names."""
        return next((self._by_model[name] for name in names if name in self._by_model), self._default)

    async def shape(self, source: str) -> TemplateShape:
        """Each tokenizer is read once, unless that fails. Raises `Unavailable`."""
        if source not in self._shapes:
            shape = self._shapes[source] = Future()
            shape.set_running_or_notify_cancel()
            # Not an executor's thread, for which the process would wait at its exit in the middle of a download.
            threading.Thread(target=_read_into, args=(source, shape), name="template-shape", daemon=True).start()
        try:
            return await asyncio.wrap_future(self._shapes[source])
        except Exception as error:
            self._shapes.pop(source, None)
            raise Unavailable(f"the tokenizer did not load ({type(error).__name__})") from None


def _read_into(source: str, shape: "Future[TemplateShape]") -> None:
    try:
        shape.set_result(shape_from_tokenizer(source))
    except Exception as error:
        shape.set_exception(error)
