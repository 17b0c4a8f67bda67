"""Which choice a reply stands by at its end. One that stands by several has not answered."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise

from cog.episode.cues import Cue
from cog.episode.mentions import UNKNOWN, Word

_CONTENT = {Cue.OTHER, Cue.LINK}
_ENDS = {Cue.STOP, Cue.QUESTION}
_ALTERNATIVES = {Cue.OR, Cue.ALSO, Cue.HEDGE}
_OPENINGS = {Cue.MARKER, Cue.SO, Cue.CORRECTION}


class Strength(IntEnum):
    PROSE = 0
    """The cup holds milk."""
    BARE = 1
    """B. It must be milk. The drink is B."""
    STATED = 2
    """Answer: B"""


@dataclass
class Claim:
    """What a sentence, or its part from a marker, a "so" or an "actually" on, says of the choices."""

    first: Word
    last: Word
    """Leaving out punctuation, fillers and the reason that it gives."""
    gives_reason: bool
    is_comparison: bool
    """It ends as "differs from A" or "looks like A" do."""
    named: set[int] = field(default_factory=set)
    denied: set[int] = field(default_factory=set)
    cues: set[Cue] = field(default_factory=set)

    @property
    def strength(self) -> Strength:
        if Cue.MARKER in self.cues:
            return Strength.STATED
        return Strength.BARE if self.last.by_letter or not self.cues & _CONTENT else Strength.PROSE


@dataclass
class Stance:
    """The choices that a reply stands by so far, and how firmly."""

    held: set[int] = field(default_factory=set)
    strength: Strength = Strength.PROSE
    is_tentative: bool = False
    since: set[Cue] = field(default_factory=set)
    """The cues since it last named one."""

    def hear(self, claim: Claim) -> None:
        if self.held and not self.since and claim.first.text == "this":  # "This is clear from" backs what was said
            self.strength = max(self.strength, Strength.BARE)
        if claim.strength is not Strength.PROSE:
            self.held -= claim.denied
        if claim.named and self._counts(claim):
            if self._replaces(claim):
                self.held, self.strength = claim.named, claim.strength
            else:
                self.held, self.strength = self.held | claim.named, max(self.strength, claim.strength)
            self.since = {Cue.OTHER} if claim.gives_reason else set()
            self.is_tentative = self.strength is Strength.PROSE or Cue.HEDGE in claim.cues
            return
        is_withdrawn = claim.strength is Strength.STATED and not claim.denied
        if is_withdrawn or (Cue.DOUBT in claim.cues and self.is_tentative):
            self.held, self.strength = set(), Strength.PROSE
        self.since |= claim.cues - {Cue.SO, *_ALTERNATIVES} if claim.cues & _CONTENT else claim.cues

    def _counts(self, claim: Claim) -> bool:
        """A question puts nothing forward, and nor does the explanation of an answer that mentions other choices."""
        if self.strength is Strength.PROSE:
            return claim.strength is Strength.STATED or Cue.QUESTION not in claim.cues
        turns_to_it = claim.first.cue in (Cue.OR, Cue.CORRECTION) or Cue.ALSO in claim.cues
        is_prose = claim.strength is Strength.PROSE or (claim.is_comparison and Cue.SO not in claim.cues)
        return not is_prose or (turns_to_it and claim.last.cue is Cue.CHOICE)

    def _replaces(self, claim: Claim) -> bool:
        """Whether it takes the place of what was said, and is not offered beside it."""
        cues = self.since | claim.cues
        if cues & {Cue.OR, Cue.ALSO} or (cues & _ALTERNATIVES and claim.strength is not Strength.STATED):
            return False
        has_thought_again = claim.strength is Strength.STATED and bool(self.since & _CONTENT)
        return claim.strength > self.strength or has_thought_again or bool(cues & {Cue.SO, Cue.CORRECTION})


def final_choice(words: Sequence[Word]) -> int | None:
    stance = Stance()
    for part in _parts(list(_in_context(words))):
        stance.hear(_claim(part))
    return min(stance.held) if len(stance.held) == 1 and UNKNOWN not in stance.held else None


def _in_context(words: Sequence[Word]) -> Iterator[Word]:
    """Some words are cues only in some places, as in "Wait, no" against "People wait" and "no cup"."""
    opens_clause = True
    padded = [Word(Cue.STOP), *words, Word(Cue.STOP)]
    for before, word, after in zip(padded, words, padded[2:], strict=False):
        if word.text == "no" and word.cue is Cue.NOT and after.cue in (Cue.COMMA, Cue.STOP, *_OPENINGS):
            word = Word(Cue.CORRECTION)
        elif word.cue is Cue.CORRECTION and not (opens_clause or before.by_letter or after.cue is Cue.MARKER):
            word = Word(Cue.FILLER)
        elif (word.cue is Cue.SO and before.cue is Cue.NOT) or (
            word.cue is Cue.OR and before.cue is after.cue is Cue.OTHER
        ):
            word = Word(Cue.OTHER)
        if word.cue is not Cue.FILLER:
            opens_clause = word.cue in (*_ENDS, Cue.COMMA, Cue.CORRECTION)
        yield word


def _parts(words: Sequence[Word]) -> Iterator[list[Word]]:
    part: list[Word] = []
    has_substance = has_marker = False
    for at, (word, after) in enumerate(pairwise([*words, Word(Cue.STOP)])):
        if word.cue in _OPENINGS and has_substance:
            # What leads up to a marker belongs to it: "or the answer is", "I do not think the answer is".
            lead: list[Word] = []
            while word.cue is Cue.MARKER and part[-1].cue in (Cue.NOT, Cue.FILLER, *_ALTERNATIVES):
                lead.append(part.pop())
            yield part
            part, has_substance = lead[::-1], False
        if word.cue in _ENDS and part:
            # Below a stated answer, "C. It would be clear" heads a remark on C, and does not offer it.
            is_heading = has_marker and len(part) == 1 and part[0].by_letter and words[at - 2].text == "\n"
            if part[-1].cue is Cue.MARKER or (is_heading and word.text == "." and after.cue is not Cue.STOP):
                continue
        part.append(word)
        has_substance = has_substance or word.cue is Cue.CHOICE or word.cue in _CONTENT
        has_marker = has_marker or word.cue is Cue.MARKER
        if word.cue in _ENDS:
            yield part
            part, has_substance = [], False
    if part:
        yield part


def _claim(part: Sequence[Word]) -> Claim:
    clause = list(_main_clause(part))
    # A comma before "it is" begins a clause, as a semicolon does. Any other may be inside a list.
    words = [
        word._replace(text=";") if word.text == "," and after.cue is Cue.FILLER else word
        for word, after in pairwise([*clause, Word(Cue.STOP)])
        if word.cue is not Cue.FILLER
    ]
    *_, before_last, last = [part[0]] * 2 + [word for word in words if word.cue not in (*_ENDS, Cue.COMMA)]
    cues = {word.cue for word in words}
    is_comparison = before_last.cue in (Cue.LINK, Cue.ASIDE) and Cue.MARKER not in cues
    claim = Claim(part[0], last, len(clause) < len(part), is_comparison, cues=cues)
    is_negated = False
    run: list[int] = []  # the choices just named, which a "not" after them denies: "A and C are wrong"
    padded = [Word(Cue.STOP), *words, Word(Cue.STOP)]
    for before, word, after in zip(padded, words, padded[2:], strict=False):
        is_in_list = word.text == "," and before.cue is Cue.CHOICE and after.cue in (Cue.CHOICE, Cue.OR, Cue.AND)
        if word.cue is Cue.CHOICE and is_negated:
            claim.denied.add(word.choice)
        elif word.cue is Cue.CHOICE and before.cue is Cue.MARKER and after.cue is not Cue.NOT:
            claim.named.add(word.choice)
        elif word.cue is Cue.CHOICE:
            run.append(word.choice)
        elif word.cue is Cue.NOT:
            if before.cue in (Cue.CHOICE, Cue.HEDGE, Cue.ALSO) and after.cue is not Cue.CHOICE:
                claim.denied.update(run)
                run.clear()
            is_negated = True
        elif word.cue is Cue.OR and not is_negated and {before.cue, after.cue} == {Cue.CHOICE, Cue.OTHER}:
            run.append(UNKNOWN)
        elif word.cue not in (Cue.AND, *_ALTERNATIVES) and not is_in_list:
            claim.named.update(run)
            run.clear()
            is_negated = is_negated and word.cue is not Cue.COMMA
    claim.named.update(run)
    return claim


def _main_clause(part: Sequence[Word]) -> Iterator[Word]:
    """The part less its reasons and conditions, whose choices are not put forward."""
    has_named, hidden_until = False, None
    for before, word in pairwise([Word(Cue.STOP), *part]):
        if hidden_until:
            is_offered = has_named and (word.cue is Cue.OR or word.by_letter) and before.cue is Cue.COMMA
            if is_offered or word.cue is hidden_until or word.cue is Cue.MARKER:
                hidden_until = None
        elif word.cue is Cue.BECAUSE or (word.cue is Cue.ASIDE and has_named):
            hidden_until = Cue.STOP if has_named else Cue.COMMA
        elif word.cue is Cue.IF and not has_named:
            hidden_until = Cue.STOP
        if not hidden_until:
            has_named = has_named or word.cue is Cue.CHOICE
            yield word
