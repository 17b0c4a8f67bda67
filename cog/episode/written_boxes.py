"""Boxes in the forms that models write them in."""

import re
from collections.abc import Sequence

from cog.episode.markup import JSON_OBJECT, without_fences
from cog.video.boxes import THOUSANDTHS, Box, Size

_NUMBER = r"(-?(?:[0-9]{1,6}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})%?)"
_CORNER = rf"(?:[xy](?:[12]|_?min|_?max) ?[=:] ?)?{_NUMBER}(?:px)?"
_COMMA = r"(?:\s*+[,\uff0c]\s*+|\s++)"
_OPEN, _CLOSE = r"[\[(\uff08]\s*+", r"\s*+[\])\uff09]"
_CORNERS = re.compile(
    rf"(?:{_OPEN}){{1,2}}{_CORNER}{_COMMA}{_CORNER}(?:{_CLOSE}\s*+(?:,|-|to)?\s*+{_OPEN}|{_COMMA})"
    rf"{_CORNER}{_COMMA}{_CORNER}(?:{_CLOSE}){{1,2}}"
)
_OUR_BOX = r"([^][]*+)(?<= )\[([0-9]{1,6}),([0-9]{1,6}),([0-9]{1,6}),([0-9]{1,6})\](?:; |\Z)"
_BOX_OPENING = re.compile(r"<\|box_start\|>|<b?box>|<\|begin_of_box\|>|<\|det\|>")
_BOX_CLOSING = re.compile(r"<\|box_end\|>|</b?box>|<\|end_of_box\|>|<\|/det\|>")
_BARE_CORNERS = re.compile(rf"(?:{_BOX_OPENING.pattern})([-0-9., ]{{7,100}})(?:{_BOX_CLOSING.pattern})")
_TAGS = re.compile(rf"{_BOX_OPENING.pattern}|{_BOX_CLOSING.pattern}|<\|object_ref_(?:start|end)\|>|<\|?/?ref\|?>")
_JSON_LABEL = re.compile(r"""["'](?:label|name|object|description)["']\s*+:\s*+(?:"([^"]*+)"|'([^']*+)')""")
_JSON_CORNER = re.compile(rf"""["']([xy])_?(1|2|min|max)["']\s*+:\s*+{_NUMBER}""")
_JSON_KEY = re.compile(r"""["'](\w{1,30})["']\s*+:""")
_JSON_LIST = re.compile(r"\[\s*+(?=\{)|(?<=\})\s*+\]")
_SEPARATORS = " \t\r\n.,;*`\u3002"
_ANOTHER_BOX = re.compile(r"[][{]|\(\s*+[0-9]|\A\s*+;\s*+\w")
_MAX_FRACTION = 1.5
"""Fractions overshoot the frame's edge too, and on a grid nothing this small would be written with decimals."""


def read_box(corners: Sequence[str], grid: Size) -> Box:
    """Whole numbers are always on the grid, so [0,0,1,1] is its first cell and [0.0,0.0,1.0,1.0] the whole frame."""
    values = [float(corner.rstrip("%")) for corner in corners]
    if any("%" in corner for corner in corners):
        return Box.from_grid(values, (100, 100))
    is_fractions = any("." in corner for corner in corners) and max(values) <= _MAX_FRACTION
    return Box.from_grid(values, (1, 1) if is_fractions else grid)


def read_boxes(text: str, grid: Size) -> list[tuple[str, Box]] | None:
    """The labelled boxes that a text begins with. None if there is none, or if any is broken."""
    if re.fullmatch(f"(?:{_OUR_BOX})+", text.strip()):  # as `grammar.render` writes, whatever the labels look like
        return [(label, read_box(corners, grid)) for label, *corners in re.findall(_OUR_BOX, text.strip())]
    text = _TAGS.sub("", _BARE_CORNERS.sub(r"[\1]", without_fences(text))).strip()
    found: list[tuple[str, Box]] = []
    end = 0
    if is_json := bool(_JSON_KEY.search(text)):
        text = _JSON_LIST.sub(" ", text)
    for match in (JSON_OBJECT if is_json else _CORNERS).finditer(text):
        label = text[end : match.start()].lstrip(_SEPARATORS if found else "")
        entry = _read_entry(match[0], grid, label) if is_json else (label, read_box(match.groups(), grid))
        if not entry or "[" in label or "]" in label:
            return None
        found.append(entry)
        end = match.end()
    # Words may follow, but not the start of another box.
    return found if found and not _ANOTHER_BOX.search(text[end:]) else None


def _read_entry(entry: str, grid: Size, label: str) -> tuple[str, Box] | None:
    named = {axis + {"min": "1", "max": "2"}.get(end, end): value for axis, end, value in _JSON_CORNER.findall(entry)}
    lists = _CORNERS.findall(entry)
    if len(lists) != 1 and len(named) != 4:
        return None
    corners = lists[0] if lists else [named[key] for key in ("x1", "y1", "x2", "y2")]
    if "box_2d" in _JSON_KEY.findall(entry):  # Gemini's key: rows come first, and always in thousandths
        corners, grid = [corners[at] for at in (1, 0, 3, 2)], THOUSANDTHS
    given = _JSON_LABEL.search(entry)
    return "".join(given.groups("")) if given else label, read_box(corners, grid)
