"""A reply as a row of words, each a mention of a choice or a cue to what is said of it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from cog.episode.cues import PHRASES, Cue
from cog.episode.markup import ANSWER_MARKER, overrules
from cog.episode.samples import LETTERS
from cog.episode.wording import Token, normalise, tokenize

UNKNOWN = -1
"""Stands for something that is offered as an answer and is no one choice."""

_MARKER = "\ue000"
"""A private-use character, which takes each marker's place before a reply is cut into tokens."""
_PUNCTUATION = {_MARKER: Cue.MARKER, "?": Cue.QUESTION, "\n": Cue.STOP, ".": Cue.STOP, "!": Cue.STOP}
_PUNCTUATION |= dict.fromkeys(",;\u2014", Cue.COMMA)
_LOOK_ALIKES = dict(zip("\u0410\u0412\u0421\u0415\u041d\u0391\u0392\u0395\u0397", "ABCEHABEH", strict=True))
_CYRILLIC_LETTERING = {"\u0411", "\u0413"}
"""Beside the second or fourth letter of that alphabet, the one that looks like B may mean the third choice."""
_ALSO_WORDS = {*"AIaeiouy", *_LOOK_ALIKES}
_VERBS = {"is", "would", "could", "might", "must", "seems", "fits"}
_NUMBERED = {"frame", "frames", "object", "objects", "image", "picture", "step"}


class Word(NamedTuple):
    cue: Cue
    choice: int = UNKNOWN
    by_letter: bool = False
    text: str = ""


class Phrases:
    """Finds the longest of some phrases at a place in a text, whatever its punctuation and articles."""

    def __init__(self, meanings: Iterable[tuple[Sequence[Token], Word]]) -> None:
        self.by_first: dict[str, list[tuple[list[str], Word]]] = defaultdict(list)
        for tokens, word in sorted(meanings, key=lambda meaning: -len(_keys(meaning[0]))):
            if keys := _keys(tokens):
                self.by_first[keys[0]].append((keys, word))

    def at(self, keys: list[str], start: int) -> tuple[int, Word]:
        """Its length in keys, which is 0 if there is none, and its meaning."""
        for phrase, word in self.by_first.get(keys[start], ()) if start < len(keys) else ():
            end = start + len(phrase)
            if end <= len(keys) and keys[end - 1] == phrase[-1] and keys[start:end] == phrase:
                return len(phrase), word
        return 0, Word(Cue.OTHER)


def read_words(text: str, choices: Sequence[str]) -> list[Word]:
    return _Reader(_tokenize(text), tuple(choices)).words()


class _Reader:
    """Phrases are matched on `keys`, the tokens that are neither punctuation nor articles, which lie at `places`."""

    def __init__(self, tokens: list[Token], choices: tuple[str, ...]) -> None:
        self.tokens, self.choices, self.texts = tokens, choices, _choice_phrases(choices)
        self.keys = _keys(tokens)
        self.places = [at for at, token in enumerate(tokens) if token.key]
        self.letters = {letter: index for index, letter in enumerate(LETTERS[: len(choices)])}
        self.letters |= dict.fromkeys([*LETTERS[len(choices) :][:1], *_CYRILLIC_LETTERING], UNKNOWN)
        self.letters |= {letter.lower(): index for letter, index in self.letters.items() if index != UNKNOWN}
        if not any(token.text in _CYRILLIC_LETTERING for token in tokens):
            self.letters |= {
                alike: self.letters[latin] for alike, latin in _LOOK_ALIKES.items() if latin in self.letters
            }

    def words(self) -> list[Word]:
        words: list[Word] = []
        at = passed = 0  # the next token, and how many keys lie before it
        has_named = False
        while at < len(self.tokens):
            token = self.tokens[at]
            expects_letter = has_named or not words or words[-1].cue is not Cue.OTHER
            length, word = self._letter(at, passed, expects_letter) or self._phrase(at, passed)
            if word:
                words.append(word._replace(text=token.key or token.text))
                has_named = word.cue is Cue.CHOICE or (has_named and word.cue is not Cue.STOP)
            passed += length
            at = self.places[passed - 1] + 1 if length else at + 1
        return words

    def _letter(self, at: int, passed: int, is_expected: bool) -> tuple[int, Word] | None:
        """A choice's letter, together with its text if that follows."""
        token, before, after = self.tokens[at], self._token(at - 1), self._token(at + 1)
        if token.text not in self.letters:
            return None
        index, own = self.letters[token.text], int(bool(token.key))
        word = Word(Cue.CHOICE, index, by_letter=True)
        dash = int(after.key == "-")
        start = passed + own + dash
        length = self.texts.at(self.keys, start)[0]
        if length and index != UNKNOWN and _choice_phrases((self.choices[index],)).at(self.keys, start)[0] == length:
            return own + dash + length, word
        begins_a_text = self.texts.at(self.keys, passed)[0] > (own and index != UNKNOWN)
        if begins_a_text or self._is_part_of_a_word(at) or self._is_a_word(at, passed + own):
            return None
        if self._is_described(at, passed + own):
            return own, Word(Cue.OTHER)
        is_dressed = after.text == ")" or not _is_cased(before.text)
        return (own, word) if is_expected or is_dressed else None

    def _is_part_of_a_word(self, at: int) -> bool:
        """As in "B-roll", "3D", "B12" and "°C"."""
        before, token, after = (self._token(at + step) for step in (-1, 0, 1))
        if before.text == "-" and before.is_joined and len(self._token(at - 2).text) > 1:
            return True
        if after.text == "-" and after.is_joined and (beyond := self._token(at + 2)).is_joined and len(beyond.text) > 1:
            return True
        is_unit = before.key[-1:].isdigit() and (token.is_joined or token.text.islower())
        return is_unit or before.key == "°" or (after.is_joined and after.key.isdigit())

    def _is_a_word(self, at: int, following: int) -> bool:
        """As in "A man drinks" and "I think"."""
        letter, after = self.tokens[at].text, self._token(at + 1)
        goes_on = (_is_cased(after.text) or after.text.isdigit()) and after.text not in self.letters
        if letter not in _ALSO_WORDS or not goes_on:
            return False
        follows = _cue_phrases().at(self.keys, following)[1].cue
        if follows in (Cue.OR, Cue.AND) or (letter == "A" and self._token(at - 1).text.islower()):
            return False
        return letter != "A" or not (follows in (Cue.BECAUSE, Cue.ASIDE, Cue.NOT, Cue.IF) or after.key in _VERBS)

    def _is_described(self, at: int, following: int) -> bool:
        """As in "C is a drink" and "D would be orange", which do not put it forward."""
        verb, second, third = (self._token(at + step) for step in (1, 2, 3))
        if (verb.text, second.text) not in (("is", "a"), ("is", "an"), ("would", "be")) or not third.key:
            return False
        return _cue_phrases().at(self.keys, following + 1 + bool(second.key))[1].cue in (Cue.OTHER, Cue.LINK)

    def _phrase(self, at: int, passed: int) -> tuple[int, Word | None]:
        token, before = self.tokens[at], self._token(at - 1)
        if token.text in _PUNCTUATION and not (token.key and self.texts.at(self.keys, passed)[0]):
            return int(bool(token.key)), Word(_PUNCTUATION[token.text])
        if not token.key:
            return 0, None
        (length, word), (cue_length, cue) = self.texts.at(self.keys, passed), _cue_phrases().at(self.keys, passed)
        is_number = token.key[-1].isdigit()
        is_pronoun = token.key == "1" and before.text.lower() in ("the", "this", "no")
        if is_pronoun or (is_number and before.key in _NUMBERED):
            length = 0
        if length and length >= cue_length:
            after = self._token(self.places[passed + length - 1] + 1)
            is_whole = length > 1 or is_number or not after.key.isalpha() or self._is_cue(passed + length)
            if is_whole or after.text in self.letters or self.texts.at(self.keys, passed + length)[0]:
                return length, word
        return max(cue_length, 1), cue if cue_length or token.key[-1].isalnum() or len(token.key) > 1 else None

    def _is_cue(self, passed: int) -> bool:
        return bool(_cue_phrases().at(self.keys, passed)[0])

    def _token(self, at: int) -> Token:
        return self.tokens[at] if 0 <= at < len(self.tokens) else Token("", "", False)


def _tokenize(text: str) -> list[Token]:
    text = text.replace(_MARKER, " ")
    pairs = pairwise(ANSWER_MARKER.finditer(text))
    overruling = {marker.start() for earlier, marker in pairs if overrules(marker, earlier)}
    text = ANSWER_MARKER.sub(lambda at: f" correction {_MARKER} " if at.start() in overruling else f" {_MARKER} ", text)
    return [token._replace(key=_MARKER) if token.text == _MARKER else token for token in tokenize(text)]


def _is_cased(text: str) -> bool:
    return text.lower() != text.upper()


def _keys(tokens: Sequence[Token]) -> list[str]:
    return [token.key for token in tokens if token.key]


@lru_cache(maxsize=1)
def _cue_phrases() -> Phrases:
    return Phrases((tokenize(text), Word(cue)) for cue, texts in PHRASES.items() for text in texts.split(", "))


@lru_cache(maxsize=256)
def _choice_phrases(choices: tuple[str, ...]) -> Phrases:
    """Choices that differ only as "a cup" and "the cup" do cannot be told apart inside a sentence."""
    tokens = [_tokenize(choice) for choice in choices]
    forms: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for choice, own in zip(choices, tokens, strict=True):
        forms[tuple(_keys(own))].add(normalise(choice))
    return Phrases(
        (own, Word(Cue.CHOICE, index if len(forms[tuple(_keys(own))]) == 1 else UNKNOWN))
        for index, own in enumerate(tokens)
    )
