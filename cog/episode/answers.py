"""What an answer's text means. Rewards, votes and scores all read answers here."""

import re
from collections.abc import Sequence
from functools import lru_cache

from cog.episode.claims import final_choice
from cog.episode.markup import ANSWER_MARKER, with_plain_markers, without_reasoning
from cog.episode.mentions import read_words
from cog.episode.samples import LETTERS
from cog.episode.wording import canonical, normalise, plain_characters

NO_TARGET = "none"
_LABEL = re.compile(
    r"[\s*\"']*+(?:(?:option|choice|answer)[ :_]*+)?[(\[]?([a-z])(?:[.:)\]*\"']++|\s+-\s|\s|$)(.*)", re.I | re.A | re.S
)
_MAX_DRESS = 200
"""Characters that may stand around a choice. Saves putting a long reply into canonical form."""
_OBJECT_LIST = re.compile(r"(?:objects? ?)?[0-9]{1,4}(?:(?:, ?| |,? and )(?:object )?[0-9]{1,4})*")


def parse_label(text: str, choices: Sequence[str]) -> int | None:
    """The choice that a text is and no more: its letter, its text, or both. A letter alone is taken as a letter."""
    lettered = _LABEL.fullmatch(plain_characters(text))
    index = LETTERS.index(lettered[1].upper()) if lettered else len(choices)
    rest = lettered[2].strip() if lettered else ""
    if index < len(choices) and not rest:
        return index
    if len(text) > _MAX_DRESS + 4 * max(map(len, choices), default=0):
        return None
    for form in (str.strip, normalise, canonical):
        wanted = form(text)
        if same := [at for at, choice in enumerate(choices) if form(choice) == wanted]:
            return same[0] if len({normalise(choices[at]) for at in same}) == 1 else None
    return index if index < len(choices) and canonical(rest) == canonical(choices[index]) else None


def parse_choice(text: str, choices: Sequence[str]) -> int | None:
    """The index of the one choice that a reply ends up naming, by its letter or its text."""
    return _parse_choice(text, tuple(choices))


@lru_cache(maxsize=256)  # a trajectory's answer is read each time that it is asked for
def _parse_choice(text: str, choices: tuple[str, ...]) -> int | None:
    said = with_plain_markers(without_reasoning(text))
    thought, *stated = ANSWER_MARKER.split(said)
    is_our_form = len(stated) == 1 and thought[-1:] in ("", "\n")
    for whole in (said, *stated) if is_our_form else (said,):
        if (index := parse_label(whole, choices)) is not None:
            return index
    return final_choice(read_words(said, choices))


def state_choice(choice: str, choices: Sequence[str]) -> str:
    """An answer that reads back as a choice: its text, unless that would be taken for something else."""
    index = choices.index(choice)
    is_clear = parse_choice(choice, choices) == index and not ANSWER_MARKER.search(with_plain_markers(choice))
    return choice if is_clear else LETTERS[index]


def parse_targets(text: str, glimpsed: int) -> list[int] | None:
    """Which of the glimpsed objects (from 0) an answer to a find task names."""
    stated = normalise(plain_characters(text)).strip("[]()")
    if stated == NO_TARGET:
        return []
    if not _OBJECT_LIST.fullmatch(stated):
        return None
    numbers = sorted({int(number) - 1 for number in re.findall(r"\d+", stated)})
    return numbers if numbers[0] >= 0 and numbers[-1] < glimpsed else None
