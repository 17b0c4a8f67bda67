"""The text of a turn: a short thought, then one action.

    The cup is still full here.
    Look at frame 3: cup [10,20,40,60]; hand [35,5,60,30]

    It was poured out.
    Answer: B

Corners are written on the `grid` of whoever speaks, and stored as fractions of the frame.
"""

import re

from cog.episode.actions import Action, Answer, Glimpse, Malformed
from cog.episode.answers import ANSWER_MARKER
from cog.video.boxes import Box, Size

_GLIMPSE_MARKER = re.compile(r"\blook at frame ([0-9]{1,6}) ?:", re.IGNORECASE)
_CORNER = r"\s*(-?[0-9]{1,6}(?:\.[0-9]{1,17})?)\s*"
_LABELLED_BOX = re.compile(rf"([^\[\]]*)\[{','.join([_CORNER] * 4)}\][\s.,;*`]*")


def render(action: Action, grid: Size) -> str:
    if isinstance(action, Malformed):
        return action.text
    if isinstance(action, Answer):
        line = f"Answer: {action.text}"
    else:
        boxes = (
            f"{_plain_label(label)} {render_box(box, grid)}"
            for label, box in zip(action.labels, action.boxes, strict=True)
        )
        line = f"Look at frame {action.frame + 1}: {'; '.join(boxes)}"
    return f"{action.thought}\n{line}".strip()


def render_box(box: Box, grid: Size) -> str:
    return f"[{','.join(map(str, box.to_grid(grid)))}]"


def parse(text: str, grid: Size) -> Action:
    """Read the last action in a turn, so that a withdrawn one does not count."""
    marker = _last_marker(text)
    if not marker:
        return Malformed("no action", text)
    thought, rest = text[: marker.start()].strip(), text[marker.end() :].strip()
    if marker.re is ANSWER_MARKER:
        return Answer(rest, thought)
    labels: list[str] = []
    boxes: list[Box] = []
    while not boxes or rest:
        match = _LABELLED_BOX.match(rest)
        if not match:
            return Malformed("unreadable box", text)
        labels.append(_plain_label(match[1]))
        boxes.append(Box.from_grid([float(corner) for corner in match.groups()[1:]], grid))
        rest = rest[match.end() :]
    return Glimpse(int(marker[1]) - 1, tuple(boxes), tuple(labels), thought)


def last_glimpse_marker(text: str) -> re.Match[str] | None:
    """Where a turn's boxes begin, if its last action is a glimpse. The first group is the frame's number."""
    marker = _last_marker(text)
    return marker if marker and marker.re is _GLIMPSE_MARKER else None


def _last_marker(text: str) -> re.Match[str] | None:
    return max([*_GLIMPSE_MARKER.finditer(text), *ANSWER_MARKER.finditer(text)], key=re.Match.start, default=None)


def _plain_label(label: str) -> str:
    """A label may come from a data set, and must not read as punctuation or as another action."""
    return " ".join(ANSWER_MARKER.sub(" ", " ".join(re.sub(r"[\[\];:*`]", " ", label).split())).split()) or "object"
