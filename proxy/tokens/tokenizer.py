"""A model's tokenizer and chat templates, from a folder or the Hugging Face hub. Importing this is slow."""

import json
import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import tokenizers

from proxy.prompt.parts import Json
from proxy.tokens.ids import pack, unpack
from proxy.tokens.template import ChatTemplate

HAS_NUMPY = find_spec("numpy") is not None
SEGMENT_CHARACTERS = 1024
FILES = ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.*")
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
GPT2_CLASSES = ("GPT2Tokenizer", "GPT2TokenizerFast")
GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
NEIGHBOURS = ("", "a", " a ", "\n\n", "é1", "\u0301 ")


class Tokenizer:
    def __init__(self, folder: Path, *, rebuild: bool = False) -> None:
        config = _read_json(folder / "special_tokens_map.json") | _read_json(folder / "tokenizer_config.json")
        specification = (folder / "tokenizer.json").read_bytes()
        editable = tokenizers.Tokenizer.from_file(folder / "tokenizer.json")
        editable.padding = editable.truncation = None
        editable.add_tokens(_added_tokens(config))
        plain = tokenizers.pre_tokenizers.Split(tokenizers.Regex(GPT2_WORDS))
        differs = config.get("tokenizer_class") in GPT2_CLASSES and repr(editable.pre_tokenizer) != repr(plain)
        if rebuild:
            editable.normalizer, editable.pre_tokenizer = None, plain
        self._compiled = editable.compile()
        self.rebuilt: Tokenizer = Tokenizer(folder, rebuild=True) if differs and not rebuild else self
        """This tokenizer as `transformers` 5 loads it, which ignores the pre-tokenizer of a GPT2Tokenizer's file."""

        special = _special_tokens(config)
        sources = _template_sources(folder, config)
        self._templates = {name: ChatTemplate(source, special) for name, source in sources.items()}
        self.digest = sha256(specification + json.dumps([sources, config, rebuild]).encode()).hexdigest()[:16]

        self.opening, self.closing = self._wrapping()
        """The ids that `add_special_tokens` puts around a text."""
        markers = self._markers("".join([*sources.values(), *special.values()]))
        self._marker = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self.longest_token = max((len(token.content) for token in self._compiled.added_tokens.values()), default=0)
        """The length of the longest added token."""

    def template(self, *, tools: bool) -> ChatTemplate:
        found = (tools and self._templates.get("tool_use")) or self._templates.get("default")
        if not found:
            raise ValueError("the tokenizer has no chat template")
        return found

    def encode(self, text: str) -> bytes:
        """Returns the packed ids, without opening or closing tokens.

        Special tokens in the text are parsed, as by engines.
        """
        encoding = self._compiled.encode(text, add_special_tokens=False)
        if not HAS_NUMPY:
            return pack(encoding.ids)
        import numpy  # optional: it avoids the list, which holds the interpreter lock for some 9 ms per MB of text

        return numpy.from_dlpack(encoding.ids_dlpack).astype("<u4").tobytes()

    def spell(self, ids: Sequence[int]) -> list[str]:
        return self._compiled.decode_tokens(ids)

    def cuts(self, text: str, start: int) -> Iterator[int]:
        """The ends of the segments from `start` on. Encoded one by one, they give the ids of the whole.

        A cut comes right before a special token. Where it falls depends only on the text before it, so each turn of
        a conversation is cut like the last. The first segment, as a rule the system text, may be short.
        """
        while marker := self._marker.search(text, start + (SEGMENT_CHARACTERS if start else 1)):
            yield (start := marker.start())
        yield len(text)

    def _wrapping(self) -> tuple[bytes, bytes]:
        bare = unpack(self.encode("a"))
        wrapped = array(bare.typecode, self._compiled.encode("a").ids)
        at = next(at for at in range(len(wrapped) + 1) if wrapped[at : at + len(bare)] == bare)
        return pack(wrapped[:at]), pack(wrapped[at + len(bare) :])

    def _markers(self, written: str) -> list[str]:
        """The added tokens that templates write, and that start a new token whatever stands around them."""
        added = self._compiled.added_tokens.values()
        return [
            token.content
            for token in added
            if token.special
            and token.content in written
            and not (token.lstrip or token.single_word or token.normalized)
            and not any(_may_hide(other.content, token.content) for other in added)
            and all(
                self.encode(left + token.content + right) == self.encode(left) + self.encode(token.content + right)
                for left in NEIGHBOURS
                for right in NEIGHBOURS
            )
        ]


def _may_hide(other: str, marker: str) -> bool:
    """Whether a match of `other` can cover the start of `marker`."""
    if other != marker and marker in other:
        return True
    return marker[0] in other[1:] and any(marker.startswith(other[at:]) for at in range(1, len(other)))


def _read_json(file: Path) -> Json:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _added_tokens(config: Json) -> list[tokenizers.AddedToken]:
    """Some models list tokens here that `tokenizer.json` lacks."""
    listed = sorted((config.get("added_tokens_decoder") or {}).items(), key=lambda entry: int(entry[0]))
    return [
        tokenizers.AddedToken(token["content"], **{flag: token[flag] for flag in TOKEN_FLAGS if flag in token})
        for _, token in listed
    ]


def _special_tokens(config: Json) -> dict[str, str]:
    tokens = {name: token for name, token in config.items() if name.endswith("_token")}
    texts = {name: token.get("content") if isinstance(token, dict) else token for name, token in tokens.items()}
    return {name: text for name, text in texts.items() if isinstance(text, str)}


def _template_sources(folder: Path, config: Json) -> Mapping[str, str]:
    if (file := folder / "chat_template.jinja").is_file():
        named = {other.stem: other for other in sorted(folder.glob("additional_chat_templates/*.jinja"))}
        return {name: path.read_text(encoding="utf-8-sig") for name, path in {**named, "default": file}.items()}
    source = config.get("chat_template") or _read_json(folder / "chat_template.json").get("chat_template")
    if isinstance(source, list):
        return {entry["name"]: entry["template"] for entry in source}
    return {"default": source} if source else {}


def load(source: str) -> Tokenizer:
    """Loads a tokenizer from a folder, a file in one, or a name on the hub. It blocks during a download."""
    tokenizers.set_max_threads(1)  # the other cores are the engine's
    path = Path(source).expanduser()
    if path.exists():
        return Tokenizer(path if path.is_dir() else path.parent)
    if path.is_absolute() or source.startswith("."):
        raise FileNotFoundError(f"there is no folder {source}")

    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()  # they would land among the log lines
    return Tokenizer(Path(snapshot_download(source, allow_patterns=[*FILES, "additional_chat_templates/*.jinja"])))
