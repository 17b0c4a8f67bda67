"""Multiple-choice questions whose evidence is known, made by rule from named tracks: order, entry, exit and motion."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from cog.datasets.vos.clips import MAX_LABEL_WORDS, Clip
from cog.episode.answers import normalise
from cog.episode.samples import Sample, Span, Track
from cog.video.boxes import Box

MARGIN = 0.08
"""A difference in time, as a share of the video, that 16 overview frames are sure to show."""
TRAVEL = 0.2
"""How far across the frame an object must move to have a direction."""
COMMONEST_SHARE = 1.2
"""No answer to a rule may be more frequent than this many times chance."""

QUARTERS = tuple(f"in the {which} quarter of the video" for which in ("first", "second", "third", "last"))
DIRECTIONS = ("to the left", "to the right", "upwards", "downwards")

_TELLS_WHEN = (
    r"first|last|lat(?:er|est|e)|earl\w+|then|until|before|after|start\w*|begin\w*|end\w*|(?:dis|re)?appear\w*"
)
_TELLS_WHEN += r"|enter\w*|exit\w*|leav\w+|left the|gone|vanish\w*|com\w+|arriv\w+|final\w*|initial\w*|(?:out|into) of"
_TELLS_WHERE = (
    r"(?:left|right|up|down|for|back)(?:wards?)?|towards?|away|ris\w+|fall\w*|climb\w*|[ad]e?scend\w*|top|bottom"
)
_GIVES_AWAY = {
    rule: re.compile(rf"\b(?:{words})\b", re.IGNORECASE)
    for rule, words in {"order": _TELLS_WHEN, "entry": _TELLS_WHEN, "exit": _TELLS_WHEN, "motion": _TELLS_WHERE}.items()
}


@dataclass(frozen=True)
class Draft:
    """A question before its choices have their places."""

    key: str
    category: str
    question: str
    answer: str
    choices: Sequence[str]
    evidence: Mapping[str, Sequence[Track]]
    """By object."""
    written_by: str


class Examiner:
    """Keeps a set of questions from being answerable without the video: by place, by the usual answer, or by name."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.dropped: Counter[str] = Counter()
        self._answers: dict[str, Counter[str]] = defaultdict(Counter)
        self._places: dict[tuple[str, int], list[int]] = defaultdict(list)

    def is_fair(self, draft: Draft) -> bool:
        """Most objects are there from start to end, so most true answers about entry and exit must go unasked."""
        labels = [track.label for tracks in draft.evidence.values() for track in tracks]
        if any(map(_GIVES_AWAY[draft.category].search, draft.choices if draft.category == "order" else labels)):
            self.dropped["a name gives the answer away"] += 1
            return False
        if draft.category != "order":
            given = self._answers[draft.category]
            if given[draft.answer] > COMMONEST_SHARE * given.total() / len(draft.choices):
                self.dropped["the answer is too common"] += 1
                return False
            given[draft.answer] += 1
        return True

    def set(self, draft: Draft, clip: Clip, tracks: Mapping[str, Track]) -> Sample:
        """Each kind of question deals its answers to every place in turn."""
        places = self._places[draft.category, len(draft.choices)]
        places += [] if places else self.rng.sample(range(len(draft.choices)), len(draft.choices))
        choices = self.rng.sample(
            [choice for choice in draft.choices if choice != draft.answer], len(draft.choices) - 1
        )
        choices.insert(places.pop(), draft.answer)
        task = clip.task(f"{clip.name}_{draft.category}_{draft.key}", draft.question, choices)
        evidence = tuple(track for parts in draft.evidence.values() for track in parts)
        others = tuple(track for name, track in tracks.items() if name not in draft.evidence)
        return Sample(task, draft.answer, evidence, others, draft.category, written_by=draft.written_by)


def named_tracks(clip: Clip, tracks: Mapping[str, Track]) -> dict[str, Track]:
    """The objects that a short text picks out, each labelled with the shortest such. A name that two share is none."""
    referring = [query for query in clip.queries if len(query.targets) == 1 and query.category != "reasoning"]
    texts = {query.targets[0]: query.text for query in sorted(referring, key=lambda query: -len(query.text))}
    names = {key: normalise(text) for key, text in (texts | dict(clip.names)).items() if key in tracks}
    uses = Counter(names.values())
    return {
        key: replace(tracks[key], label=name)
        for key, name in sorted(names.items())
        if uses[name] == 1 and len(name.split()) <= 2 * MAX_LABEL_WORDS
    }


def drafts_by_rule(tracks: Mapping[str, Track], duration: float) -> Iterator[Draft]:
    yield from _order(tracks, duration)
    for key, track in tracks.items():
        first, last, quarter = track.spans[0][0], track.spans[-1][1], duration / 4
        for rule, moment, verb in (("entry", first, "first"), ("exit", last, "last")):
            number = min(int(moment / quarter), 3)
            if all(abs(moment - edge * quarter) > MARGIN * duration for edge in (1, 2, 3)):
                part = _during(track, (number * quarter, (number + 1) * quarter))
                question = f'When is "{track.label}" {verb} seen?'
                yield Draft(key, rule, question, QUARTERS[number], QUARTERS, {key: [part]}, "rule")
        if last - first > 3 * MARGIN * duration and (way := _direction(track.boxes[0][1], track.boxes[-1][1])):
            third = (last - first) / 3
            parts = [_during(track, (first, first + third)), _during(track, (last - third, last))]
            question = (
                f'From when it is first seen to when it is last, which way does "{track.label}" move in the picture?'
            )
            yield Draft(key, "motion", question, way, DIRECTIONS, {key: parts}, "rule")


def _order(tracks: Mapping[str, Track], duration: float) -> Iterator[Draft]:
    entries = sorted(tracks, key=lambda key: tracks[key].spans[0][0])
    for position, key in enumerate(entries):
        first = tracks[key].spans[0][0]
        later = [tracks[other] for other in entries[position:] if tracks[other].spans[0][0] > first + MARGIN * duration]
        if later:
            choices = [tracks[key].label, *(track.label for track in later[:3])]
            alone = _during(tracks[key], (first, later[0].spans[0][0] - MARGIN * duration / 8))
            yield Draft(key, "order", "Which of these is seen first?", choices[0], choices, {key: [alone]}, "rule")


def _direction(start: Box, end: Box) -> str | None:
    across = (end.left + end.right - start.left - start.right) / 2
    down = (end.top + end.bottom - start.top - start.bottom) / 2
    if abs(across) > max(TRAVEL, 2 * abs(down)):
        return DIRECTIONS[across > 0]
    return DIRECTIONS[2 + (down > 0)] if abs(down) > max(TRAVEL, 2 * abs(across)) else None


def _during(track: Track, window: Span) -> Track:
    spans = [(max(start, window[0]), min(end, window[1])) for start, end in track.spans]
    inside = tuple(timed for timed in track.boxes if window[0] <= timed[0] <= window[1])
    nearest = min(track.boxes, key=lambda timed: abs(timed[0] - sum(window) / 2))
    return Track(track.label, tuple(span for span in spans if span[0] <= span[1]), inside or (nearest,))
