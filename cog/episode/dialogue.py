"""What is said to any chat model, and what comes back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from cog.episode.conversation import Message
from cog.episode.markup import without_reasoning

REFUSAL = "refusal"
CUT_OFF = "cut off at the token limit"
MAX_REPLY_CHARACTERS = 200_000
"""A longer reply counts as cut off."""

Dialogue = Sequence[tuple[Literal["system", "user", "assistant"], Message]]

_DECLINING = re.compile(
    r"\W*(?:(?:i['\u2019]?m |i am )?sorry\b|i (?:can['\u2019]?t|cannot|won['\u2019]?t|am unable to)"
    r" (?:help|assist|identify|provide|comply|analy[sz]e)|i['\u2019]m (?:unable|not able) to)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Reply:
    text: str
    fault: str | None = None
    """Why the text must not be read as an answer: REFUSAL or CUT_OFF."""
    logprobs: Sequence[float] = ()

    @property
    def declines(self) -> bool:
        """Pictures of people often draw a refusal in plain prose. Ask this only of a reply that gave no answer."""
        return bool(_DECLINING.match(without_reasoning(self.text)))


class ChatModel(Protocol):
    def ask(self, dialogues: Sequence[Dialogue]) -> list[Reply]:
        """One independent reply to each."""
