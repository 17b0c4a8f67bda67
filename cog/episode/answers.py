"""What an answer's text means. Rewards, votes and scores all read answers here."""

import re
from collections.abc import Sequence

from cog.episode.samples import LETTERS
from cog.episode.wording import canonical, normalise, plain_characters

NO_TARGET = "none"
ANSWER_MARKER = re.compile(r"\banswer\**(?: is\b:?| ?:)\**", re.IGNORECASE)
_LETTER = re.compile(r"(?i:option |choice )?[(\[]?([A-Za-z])(?![\w'-])([.:)\]]*)(.*)", re.DOTALL)
_SECOND_LETTER = re.compile(r"\s*(?:(?:,|/|&|or\b|and\b)\s*\(?[A-Z]\b|\(?[A-Z][.)]*$)")
_LABEL = re.compile(
    r"[\s*\"']*+(?:(?:option|choice|answer)[ :_]*+)?[(\[]?([a-z])(?:[.:)\]*\"']++|\s+-\s|\s|$)(.*)", re.I | re.A | re.S
)
_OBJECT_LIST = re.compile(r"(?:objects? ?)?[0-9]{1,4}(?:(?:, ?| |,? and )(?:object )?[0-9]{1,4})*")


def parse_label(text: str, choices: Sequence[str]) -> int | None:
    """The choice that a text is and no more: its letter, its text, or both. A letter alone is taken as a letter."""
    lettered = _LABEL.fullmatch(plain_characters(text))
    index = LETTERS.index(lettered[1].upper()) if lettered else len(choices)
    rest = lettered[2].strip() if lettered else ""
    if index < len(choices) and not rest:
        return index
    for form in (str.strip, normalise, canonical):
        wanted = form(text)
        if same := [at for at, choice in enumerate(choices) if form(choice) == wanted]:
            return same[0] if len({normalise(choices[at]) for at in same}) == 1 else None
    return index if index < len(choices) and canonical(rest) == canonical(choices[index]) else None


def parse_choice(text: str, choices: Sequence[str]) -> int | None:
    """The index of the one choice that a reply ends up naming, by its letter or its text."""
    stated = ANSWER_MARKER.split(text)[-1].strip("*`\"' \t\r\n")
    plain = [normalise(choice) for choice in choices]
    letter = _LETTER.fullmatch(stated)
    index = LETTERS.index(letter[1].upper()) if letter else len(choices)
    if letter and index < len(choices) and not letter[3].strip():
        return index
    for wording in (text, stated):
        if normalise(wording) in plain:
            return plain.index(normalise(wording))
    if not letter or index >= len(choices) or _SECOND_LETTER.match(letter[3]):
        return None
    # "A" and "I" also begin sentences, so they need punctuation or their choice's text after them.
    is_word = letter[1] in "AI" or letter[1].islower()
    return index if letter[2] or not is_word or normalise(letter[3]) == plain[index] else None


def state_choice(choice: str, choices: Sequence[str]) -> str:
    """An answer that reads back as a choice: its text, unless that would be taken for something else."""
    index = choices.index(choice)
    is_clear = parse_choice(choice, choices) == index and not ANSWER_MARKER.search(choice)
    return choice if is_clear else LETTERS[index]


def parse_targets(text: str, glimpsed: int) -> list[int] | None:
    """Which of the glimpsed objects (from 0) an answer to a find task names."""
    stated = normalise(text)
    if stated == NO_TARGET:
        return []
    if not _OBJECT_LIST.fullmatch(stated):
        return None
    numbers = sorted({int(number) - 1 for number in re.findall(r"\d+", stated)})
    return numbers if numbers[0] >= 0 and numbers[-1] < glimpsed else None
