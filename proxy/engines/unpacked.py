"""Unpacks the response of an engine that compresses although it was asked not to."""

import asyncio
from collections.abc import Iterator

from proxy.engines.exchange import EngineResponse, disconnected
from proxy.model.compression import CODINGS, Unpacker
from proxy.model.errors import EndReason, Failure

STREAM_TYPES = ("application/x-ndjson", "text/event-stream")
_OF_THE_PACKED_BODY = ("content-digest", "content-encoding", "content-md5", "etag", "repr-digest")


class UnpackedResponse(EngineResponse):
    def __init__(self, packed: EngineResponse, coding: str) -> None:
        super().__init__(packed.status, [header for header in packed.headers if header[0] not in _OF_THE_PACKED_BODY])
        self.is_framed = packed.is_framed
        self._packed = packed
        self._coding = coding
        self._unpacker = Unpacker(coding)
        self._slices: Iterator[bytes] = iter(())

    async def read(self, timeout: float) -> bytes:
        while not self.complete:
            await asyncio.sleep(0)  # one read from the socket can hold many slices
            try:
                unpacked = next(self._slices, None)
            except ValueError:
                raise disconnected(f"its answer is not valid {self._coding}") from None
            if unpacked:
                return unpacked
            if unpacked is None:
                await self._refill(timeout)
        return b""

    async def _refill(self, timeout: float) -> None:
        if not self._packed.complete:
            self._slices = self._unpacker.feed(await self._packed.read(timeout))
        elif self._unpacker.complete:
            self.complete = True
        else:
            raise disconnected("it was closed before the answer had ended")

    async def close(self) -> None:
        self.complete = True
        await self._packed.close()


def unpacked(response: EngineResponse) -> EngineResponse:
    """Returns the response without its coding. One in an unknown coding stays as it is, unless it is a stream."""
    if not response.coding:
        return response
    if response.coding in CODINGS:
        return UnpackedResponse(response, response.coding)
    if response.content_type.startswith(STREAM_TYPES):
        message = "The engine compressed its stream in a coding that Warmfront did not ask for and cannot read."
        raise Failure(502, EndReason.ENGINE_ERROR, message)
    return response
