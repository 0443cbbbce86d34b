"""The one reason not to reorder a text or its tools: it speaks of its own order, or is in an unknown language."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from proxy.rewrite.text.languages import FOREIGN_WORDS, LANGUAGES, TOOLS, Language, Sense

CHUNK = 8192  # characters that are searched at once, since a search holds the interpreter lock
OVERLAP = 256
REACH = 160  # characters on each side of a word that may be of its sentence
PART_LENGTH = 16
SHORT_WORD = 4  # letters; such a word may be of any language
PROSE_WORDS = 8  # in a sentence whose language must be known
LEAST_COMMON = 2  # different words of its own, before those that a language shares count too
KNOWN_SHARE = 0.6  # of the prose; terse sentences have no common word in any language
COMMON_SHARE = 0.2  # of the words; text with more needs no look at each sentence
UNKNOWN_LANGUAGE = "It has a language in which Warmfront cannot see whether it speaks of its own order."

_ENGLISH = LANGUAGES["English"]
_COMMON = {name: frozenset(language.common.split()) for name, language in LANGUAGES.items()}
_ANY_COMMON = frozenset[str]().union(*_COMMON.values())
_FREQUENT = {name: _COMMON[name].union(language.shared.split()) for name, language in LANGUAGES.items()}
_ANY_FREQUENT = frozenset[str]().union(*_FREQUENT.values())
_SCRIPTS = {name: re.compile(language.letters) for name, language in LANGUAGES.items() if language.letters}
_BEYOND_LATIN = re.compile("[\u0370-\u1dff\u3040-\ud7ff]")
# More than a name: three words, or a long run in a script without spaces.
_OTHER_SCRIPT = re.compile("(?:[\u0370-\u03ff\u0530-\u1cff]{1,20}+[ ,]{1,2}){3}|[\u0e00-\u109f\u1780-\u17ff]{20}")
_FOREIGN_LETTER = re.compile(
    "[åæøþðýāăąćčďđēėęěğīįıķĺļľłńņňőřśşšţťūůűųźżžơưșț\u1ea0-\u1ef9іїєґўђјљњћџқөүъ](?<!ъ(?=[еёюя]))"
)
_SENTENCE = re.compile(r"[^.!?\n]+")
_STOP = re.compile(r"[.!?\n。](?:(?<=[.!?])\s|(?<=\n)[\n#*-]|(?<=。))")
_UP_TO_STOP = re.compile(rf"(?s:.*)(?:{_STOP.pattern})")
_JSON_MEMBER = re.compile(r'\n[ \t]*+"[^"\n]*+": .*')
# "The first line of your answer" is not about the prompt.
_OF_THE_ANSWER = re.compile(r"(?: \w+){0,2} (?:of|in) (?:your|the|each|every) (?:answer|reply|response|output)")


class Veto(NamedTuple):
    """Each is a sentence that gives the reason, or is empty if there is none."""

    text: str = ""
    tools: str = ""


class _Mention(NamedTuple):
    sense: Sense
    words: str
    sentence: str

    @property
    def reason(self) -> str:
        return f'It may speak of its own order or positions: it says "{self.words}".'


def veto_of(text: str) -> Veto:
    reason, known, prose = "", 0, 0
    for chunk in _chunks(text):
        lower = chunk.lower()
        words = lower.split()
        distinct = set(words)
        if _has_foreign_sentence(chunk, distinct):
            return Veto(UNKNOWN_LANGUAGE, UNKNOWN_LANGUAGE)
        sentences = _known_sentences(lower, words, distinct)
        known, prose = known + sum(sentences), prose + len(sentences)
        for mention in _mentions(lower, distinct):
            reason = reason or mention.reason
            if mention.sense is Sense.ORDER or TOOLS.search(mention.sentence):
                return Veto(reason, mention.reason)
    return Veto(reason) if known >= KNOWN_SHARE * prose else Veto(UNKNOWN_LANGUAGE, UNKNOWN_LANGUAGE)


def veto_in_descriptions(text: str) -> str:
    """Descriptions of tools often speak of the order of other things, so only sentences about tools count."""
    mentions = (own for chunk in _chunks(text.lower()) for own in _mentions(chunk, set(chunk.split())))
    return next((own.reason for own in mentions if own.sense is not Sense.PLACE and TOOLS.search(own.sentence)), "")


def _chunks(text: str) -> Iterator[str]:
    """Members of JSON are left out: in a schema or a record, they describe something else than the prompt."""
    for start in range(0, len(text), CHUNK):
        chunk = " \n" + text[start : start + CHUNK + OVERLAP].replace("’", "'").replace("\r", "")
        yield _JSON_MEMBER.sub("", chunk) if '": ' in chunk else chunk


def _mentions(chunk: str, words: set[str]) -> Iterator[_Mention]:
    for language in _languages(chunk, words):
        for sense, start, end in language.phrases(chunk):
            if sense is Sense.EVERYDAY or _OF_THE_ANSWER.match(chunk, end):
                continue
            sentence = _sentence_around(chunk, start, end)
            said = _what_is_placed(language, chunk, start, end, sentence) if sense is Sense.PLACE else chunk[start:end]
            if said:
                yield _Mention(sense, said, sentence)


def _what_is_placed(language: Language, chunk: str, start: int, end: int, sentence: str) -> str:
    """A word such as "last" with the words that tie it to the prompt. Empty if there are none."""
    if part := language.part_after.match(chunk, end):
        return chunk[start : part.end()]
    if language is not _ENGLISH and (part := language.part_before.search(chunk, max(start - PART_LENGTH, 0), start)):
        return chunk[part.start() : end]
    topic = language.topic.search(f" {sentence}")
    return f'{chunk[start:end]}" and "{topic[1]}' if topic else ""


def _sentence_around(chunk: str, start: int, end: int) -> str:
    first, stop = max(start - REACH, 0), _STOP.search(chunk, end, end + REACH)
    before = _UP_TO_STOP.match(chunk, first, start)
    return chunk[before.end() if before else first : stop.start() if stop else end + REACH]


def _languages(chunk: str, words: set[str]) -> list[Language]:
    """English always counts, since it is mixed into prompts of every language."""
    names = [name for name, own in _FREQUENT.items() if name == "English" or not own.isdisjoint(words)]
    if not chunk.isascii() and _BEYOND_LATIN.search(chunk):
        names += [name for name, letters in _SCRIPTS.items() if letters.search(chunk)]
    if "Japanese" in names and "Chinese" in names:  # Japanese has Chinese letters too
        names.remove("Chinese")
    return [LANGUAGES[name] for name in names]


def _has_foreign_sentence(chunk: str, words: set[str]) -> bool:
    """True if one has two words of a language with no list, or a long one and no common word.

    Names do not count, since they differ between requests.
    """
    if not chunk.isascii() and _BEYOND_LATIN.search(chunk) and _OTHER_SCRIPT.search(chunk):
        return True
    foreign = words & FOREIGN_WORDS
    if not chunk.isascii() and _FOREIGN_LETTER.search(chunk):
        foreign |= {word for word in chunk.split() if word.islower() and _FOREIGN_LETTER.search(word)}
    foreign = {word.rstrip(".!?") for word in foreign}
    for sentence in map(str.split, _SENTENCE.findall(chunk.lower()) if foreign else ()):
        found = foreign.intersection(sentence)
        if len(found) > 1 or (any(len(word) > SHORT_WORD for word in found) and _ANY_FREQUENT.isdisjoint(sentence)):
            return True
    return False


def _known_sentences(chunk: str, words: list[str], distinct: set[str]) -> list[bool]:
    """For each sentence of prose, whether its language has a list. Short sentences alone are judged as one."""
    recognised = (_FREQUENT[name] for name, own in _COMMON.items() if len(own & distinct) >= LEAST_COMMON)
    known = _ANY_COMMON.union(*recognised)
    if sum(map(known.__contains__, words)) >= COMMON_SHARE * len(words):
        return [True] * (len(words) // (2 * PROSE_WORDS))
    prose = [sentence for sentence in _SENTENCE.findall(chunk) if sentence.count(" ") >= PROSE_WORDS - 1]
    return [_is_known(sentence, known) for sentence in prose or [chunk] * (len(words) > PROSE_WORDS)]


def _is_known(sentence: str, known: frozenset[str]) -> bool:
    if not known.isdisjoint(sentence.split()):
        return True
    return not sentence.isascii() and any(letters.search(sentence) for letters in _SCRIPTS.values())
