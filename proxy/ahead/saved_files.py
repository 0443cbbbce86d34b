"""The list of the files to which one engine has saved slots. It has digests of their prompts, and no text."""

import secrets
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from proxy.ahead.digests import prefix_digests
from proxy.engines.slot_files import Fingerprint
from proxy.prompt.parts import Scope
from proxy.store.base import PREFIX, Purge, Store, digest
from proxy.store.records import Record, RecordDecoder, encode
from proxy.telemetry.metrics import Metrics

LIFETIME = 20 * 365 * 86400.0  # seconds: the files last until they are emptied
MAX_FILES = 8  # in one folder
STEPS = 32  # at which a prompt is compared with a file's
ATTEMPTS = 4


class Content(Struct, frozen=True):
    scope: Scope
    weights: str
    """What the engine says of the model's file, its template and its own build."""
    fingerprint: Fingerprint
    size: int
    """Of the prompt, in bytes."""
    digests: tuple[int, ...]
    """Of ever longer prefixes of it."""
    tokens: int
    is_fixed: bool
    """True for what an application's conversations start with."""
    restore_seconds: float
    read_seconds: float | None
    """The most that the engine takes for a token, if that is known."""
    held_in: str
    """The `started` of the engine that had it last."""
    used: float

    def shared_with(self, text: bytes) -> int:
        """At least how many bytes of the saved prompt this one starts with."""
        shared = 0
        for (end, own), saved in zip(_prefixes(text, self.size), self.digests, strict=False):
            if own != saved:
                break
            shared = end
        return shared

    def is_quicker(self, size: int) -> bool:
        """Whether restoring it beats reading so many of its bytes."""
        return self.read_seconds is None or self.restore_seconds < self.read_seconds * self.tokens * size / self.size


class SavedFile(Struct, frozen=True):
    folder: str
    """The model, if each has its own server and so perhaps its own folder."""
    size: int = 0
    content: Content | None = None
    """Without it, a file that has a size waits to be emptied."""


Files = dict[str, SavedFile]
"""By their names."""


class SavedFilesRecord(Record, tag=1, frozen=True):
    files: Files


class SavedFiles:
    """Its key is one that no purge deletes, since the files must still be found."""

    def __init__(self, store: Store, engine: str, metrics: Metrics) -> None:
        self.files: Files = {}
        self.is_loaded = False
        self._store, self._key = store, f"{PREFIX}:slots-{digest(engine)}"
        self._records = RecordDecoder(SavedFilesRecord, metrics)
        self._raw: bytes | None = None
        self._purges: set[Purge] = set()
        """Those that the store has not been told of."""

    def of(self, folder: str, tenant: str) -> Iterator[tuple[str, Content]]:
        for name, file in self.files.items():
            if file.content and (file.folder, file.content.scope.tenant) == (folder, tenant):
                yield name, file.content

    def to_empty(self, folder: str) -> list[str]:
        return [name for name, file in self.files.items() if file.folder == folder and file.size and not file.content]

    def free_name(self, folder: str) -> str:
        """That of an empty file, a new one, or that of the file which was used longest ago."""
        used = {
            name: file.content.used if file.content else 0 for name, file in self.files.items() if file.folder == folder
        }
        if len(used) < MAX_FILES and all(used.values()):
            return f"warmfront-{secrets.token_hex(8)}.bin"
        return min(used, key=used.__getitem__)

    def beyond(self, folder: str, limit: int) -> Files:
        """The changes that keep a folder within a limit. The files that were used last stay."""
        used = {name: own.content.used for name, own in self.files.items() if own.folder == folder and own.content}
        changes = {}
        for name in sorted(used, key=used.__getitem__, reverse=True):
            if self.files[name].size > limit:
                changes[name] = replace(self.files[name], content=None)
            else:
                limit -= self.files[name].size
        return changes

    def forget(self, purge: Purge) -> None:
        self.files = _purged(self.files, purge)
        self._purges.add(purge)

    async def refresh(self) -> None:
        """Take over other processes' changes. A store that has lost the list gets it back with the next change."""
        await self._read()
        if self._purges:
            await self.change(lambda _: {})

    async def change(self, changes: Callable[[Files], Files]) -> bool:
        """False if the store did not take it."""
        for _ in range(ATTEMPTS):
            await self._read()
            purges, files = set(self._purges), self.files | changes(self.files)
            raw = encode(SavedFilesRecord(files))
            if not files or await self._store.replace(self._key, self._raw, raw, LIFETIME):
                self._purges -= purges
                self._take(raw if files else self._raw, files)
                return True
        return False

    async def _read(self) -> None:
        known, raw = self._raw, await self._store.get(self._key)
        if raw != known and self._raw is known:
            record = self._records.open(raw)
            self._take(raw, record.files if record else self.files)
        self.is_loaded = True

    def _take(self, raw: bytes | None, files: Files) -> None:
        for purge in self._purges:
            files = _purged(files, purge)
        self._raw, self.files = raw, files


def digests_of(text: bytes) -> tuple[int, ...]:
    return tuple(own for _, own in _prefixes(text, len(text)))


def _prefixes(text: bytes, size: int) -> Iterator[tuple[int, int]]:
    return prefix_digests(text, (size * step // STEPS for step in range(1, STEPS + 1)))


def _purged(files: Files, purge: Purge) -> Files:
    return {
        name: replace(file, content=None) if file.content and purge.covers(file.content.scope) else file
        for name, file in files.items()
    }
