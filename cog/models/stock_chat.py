"""Any of transformers' image-and-text chat models, decoded greedily by its own `generate`."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModelForImageTextToText, AutoProcessor

from cog.episode.dialogue import CUT_OFF, Dialogue, Reply
from cog.models.hardware import choose_device, choose_dtype, loading
from cog.video.pictures import Picture, render


class StockChat:
    def __init__(self, name: str, dtype: str, max_tokens: int) -> None:
        with loading(name):
            self.processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
            self.model = AutoModelForImageTextToText.from_pretrained(
                name, dtype=choose_dtype(dtype), use_safetensors=True, trust_remote_code=False
            )
        self.model.to(choose_device())
        self.max_tokens = max_tokens

    def ask(self, dialogues: Sequence[Dialogue]) -> list[Reply]:
        return [self._reply(dialogue) for dialogue in dialogues]

    def _reply(self, dialogue: Dialogue) -> Reply:
        messages = [{"role": role, "content": list(map(self._part, message))} for role, message in dialogue]
        inputs = self.processor.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
        ).to(self.model.device, self.model.dtype)
        with torch.no_grad():
            output = self.model.generate(**inputs, do_sample=False, max_new_tokens=self.max_tokens)
        tokens = output[0, inputs["input_ids"].shape[1] :]
        text = self.processor.decode(tokens, skip_special_tokens=True).strip()
        return Reply(text, CUT_OFF if len(tokens) >= self.max_tokens else None)

    def _part(self, part: str | Picture) -> dict[str, object]:
        if isinstance(part, str):
            return {"type": "text", "text": without_special_tokens(part, self.processor.tokenizer)}
        [(_, image)] = render({part: part.size})
        return {"type": "image", "image": image}


def without_special_tokens(text: str, tokenizer: Any) -> str:
    """A space inside a special token's name keeps it text."""
    specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    return re.sub("|".join(map(re.escape, specials)), lambda name: f"{name[0][0]} {name[0][1:]}", text)
