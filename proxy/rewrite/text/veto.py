"""The one reason not to reorder a text or its tools: it speaks of its own order, or is in an unknown language."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from proxy.rewrite.text.languages import LANGUAGES, SCRIPTS, TOOLS

CHUNK = 8192  # characters that are searched at once, since a search holds the interpreter lock
OVERLAP = 256
PROSE_WORDS = 8  # in a sentence whose language must be known
KNOWN_SHARE = 0.6  # of the prose; terse sentences have no common word in any language
UNKNOWN_LANGUAGE = "It has a language in which Warmfront cannot see whether it speaks of its own order."

_WORD = re.compile(r"[^\W\d_]+")
_SENTENCE = re.compile(r"[^.!?\n]+")
_JSON_MEMBER = re.compile(r'^[ \t]*+"[^"\n]*+": .*', re.MULTILINE)
_OTHER_SCRIPT = re.compile(
    "[\u0370-\u03ff\u0530-\u1cff]{3}|[іїєґўђјљњћџқөү]|ъ[бвгджзклмнпрстх]"
)  # Cyrillic that is not Russian
_COMMON = {word: name for name, language in LANGUAGES.items() for word in language.common}
_NOT_ASCII = re.compile(r"[^\W\x00-\x7f]")


class Veto(NamedTuple):
    """Each is a sentence that gives the reason, or is empty if there is none."""

    text: str = ""
    tools: str = ""


def veto_of(text: str) -> Veto:
    found, known, prose = Veto(), 0, 0
    for chunk in _chunks(text):
        languages, sentences = _languages(chunk), [_is_known(one) for one in _prose(chunk) or _if_wordy(chunk)]
        known, prose = known + sentences.count(True), prose + len(sentences)
        if None in sentences or (not chunk.isascii() and _OTHER_SCRIPT.search(chunk)):
            return Veto(UNKNOWN_LANGUAGE, UNKNOWN_LANGUAGE)
        for name in languages:
            if order := LANGUAGES[name].order.search(chunk):
                return Veto(found.text or _says(order), _says(order))
            position = None if found.text else LANGUAGES[name].positions.search(chunk)
            found = Veto(_says(position) if position else found.text, found.tools)
        if found.text and not found.tools:
            found = Veto(found.text, _about_tools(chunk, languages))
    return found if known >= KNOWN_SHARE * prose else Veto(UNKNOWN_LANGUAGE, UNKNOWN_LANGUAGE)


def veto_in_descriptions(text: str) -> str:
    """Descriptions of tools often speak of the order of other things, so only sentences about tools count."""
    return next(filter(None, (_about_tools(chunk, _languages(chunk)) for chunk in _chunks(text))), "")


def _chunks(text: str) -> Iterator[str]:
    """Members of JSON are left out: in a schema or a record, they describe something else than the prompt."""
    for start in range(0, len(text), CHUNK):
        chunk = text[start : start + CHUNK + OVERLAP].lower().replace("’", "'")
        yield _JSON_MEMBER.sub("", chunk) if '": ' in chunk else chunk


def _languages(chunk: str) -> list[str]:
    """English always counts, since it is mixed into prompts of every language."""
    counts = Counter(map(_COMMON.__getitem__, _COMMON.keys() & chunk.split()))
    names = [name for name, count in counts.items() if count > 1 or not counts["English"]]
    names += [] if chunk.isascii() else [name for name, letters in SCRIPTS.items() if letters.search(chunk)]
    if "Japanese" in names and "Chinese" in names:  # Japanese has Chinese letters too
        names.remove("Chinese")
    return list(dict.fromkeys(["English", *names]))


def _prose(chunk: str) -> list[str]:
    return [sentence for sentence in _SENTENCE.findall(chunk) if sentence.count(" ") >= PROSE_WORDS - 1]


def _if_wordy(chunk: str) -> list[str]:
    """Text that has only short sentences is judged as one."""
    return [chunk] if chunk.count(" ") >= PROSE_WORDS else []


def _is_known(sentence: str) -> bool | None:
    """None if it is surely foreign: it has no common word, and several words with letters that English lacks."""
    if not _COMMON.keys().isdisjoint(sentence.split()):
        return True
    if sentence.isascii():
        return False
    if any(letters.search(sentence) for letters in SCRIPTS.values()):
        return True
    return None if sum(bool(_NOT_ASCII.search(word)) for word in _WORD.findall(sentence)) > 2 else False


def _about_tools(chunk: str, languages: list[str]) -> str:
    patterns = [pattern for name in languages for pattern in (LANGUAGES[name].positions, LANGUAGES[name].order)]
    sentences = (sentence for sentence in re.split(r"\. |[\n。]", chunk) if TOOLS.search(sentence))
    found = (pattern.search(sentence) for sentence in sentences for pattern in patterns)
    return next((_says(words) for words in found if words), "")


def _says(words: re.Match[str]) -> str:
    return f'It may speak of its own order or positions: it says "{words[0]}".'
