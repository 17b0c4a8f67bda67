"""A chat model turns an object's description into a question, and then tries to answer it without the video."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from cog.datasets.questions import Draft
from cog.datasets.vos.clips import Clip, Query
from cog.episode.answers import canonical, parse_choice
from cog.episode.dialogue import ChatModel
from cog.episode.markup import without_reasoning
from cog.episode.samples import LETTERS, Track

MIN_WORDS = 12
"""A shorter description has nothing left to ask about, once it has named its object."""

WRITE = """\
Below is a description of one object in a video. Write one multiple-choice question about a detail that the \
description states and that a close look at the object would show. The question must say which object it means \
without revealing that detail. The three wrong choices must be as likely, and as long, as the right one.
Reply in these five lines:
Question: ...
Right: ...
Wrong: ...
Wrong: ...
Wrong: ...

Description: """

GUESS = "This question is about a video that you cannot see. Reply with the letter of the likeliest choice.\n"

_LINE = re.compile(r"^[\W\d]{0,20}(question|right|wrong)[ \d*]*:\**[ \t]*(\S.*)", re.IGNORECASE | re.MULTILINE)


class QuestionWriter:
    def __init__(self, model: ChatModel, name: str) -> None:
        self.model, self.name = model, name
        self.dropped: Counter[str] = Counter()

    def drafts(self, clip: Clip, tracks: Mapping[str, Track]) -> list[Draft]:
        described = [query for query in clip.queries if len(query.targets) == 1 and query.targets[0] in tracks]
        described = [query for query in described if len(query.text.split()) >= MIN_WORDS and "?" not in query.text]
        drafts = []
        for query in described:
            track = replace(tracks[query.targets[0]], label=clip.names.get(query.targets[0], "object"))
            draft = self._write(query, track)
            if draft is None:
                self.dropped["the teacher wrote no usable question"] += 1
            elif self._is_guessed(draft):
                self.dropped["the teacher answers it without the video"] += 1
            else:
                drafts.append(draft)
        return drafts

    def _write(self, query: Query, track: Track) -> Draft | None:
        [reply] = self.model.ask([[("user", [WRITE + query.text])]])
        lines = _LINE.findall(without_reasoning(reply.text))
        if reply.fault or [kind.lower() for kind, _ in lines] != ["question", "right", *["wrong"] * 3]:
            return None
        question, *choices = (text.rstrip() for _, text in lines)
        if len(set(map(canonical, choices))) < len(choices):
            return None
        key = query.folder.rpartition("/")[2]
        return Draft(key, "detail", question, choices[0], choices, {query.targets[0]: [track]}, f"model:{self.name}")

    def _is_guessed(self, draft: Draft) -> bool:
        """Right twice, with the answer first and then last. Chance does that to one good question in 16."""
        orders = [list(draft.choices), list(reversed(draft.choices))]
        listed = [
            "".join(f"\n{letter}. {text}" for letter, text in zip(LETTERS, order, strict=False)) for order in orders
        ]
        replies = self.model.ask([[("user", [GUESS + draft.question + choices])] for choices in listed])
        return all(
            not reply.fault and parse_choice(reply.text, order) == order.index(draft.answer)
            for reply, order in zip(replies, orders, strict=True)
        )
