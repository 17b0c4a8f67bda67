"""A guess at a message's tokens, for where no server has counted them."""

import math

from cog.episode.conversation import Message

CHARACTERS_PER_TOKEN = 4


def estimate_tokens(message: Message) -> int:
    """Pictures are counted as GPT-4o bills them: 85, and 170 for each tile of 512 pixels."""
    return sum(
        math.ceil(len(part) / CHARACTERS_PER_TOKEN)
        if isinstance(part, str)
        else 85 + 170 * math.prod(math.ceil(side / 512) for side in part.size)
        for part in message
    )
