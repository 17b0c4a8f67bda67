"""How a model's makers show it a video and ask it a question. An untrained model is only fairly scored that way.

All of this is known from a model's config, without its weights and without torch.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from cog.episode.samples import LETTERS, Task
from cog.files import read_json
from cog.policies.checkpoint import ADAPTER_CONFIG, is_adapter

CONFIG = "config.json"
REPLY_TOKENS = 64
"""An untrained model may use this many, however short the turns that a recipe trains."""
QWEN_VIDEO_PIXELS = {"shortest_edge": 128 * 28 * 28, "longest_edge": 768 * 28 * 28}
"""The least and most pixels of a video's frame in Qwen's own tools. Its checkpoints hold only the limits for images."""


def own_sizes(model: str) -> dict[str, int]:
    """`frame_size` and `crop_size` for a model that sees well at one size only; nothing for one that takes any."""
    config = _config(model)
    if config.get("model_type") != "smolvlm":
        return {}
    side = config.get("vision_config", {}).get("image_size", 224)  # a config may leave out transformers' default
    return {"frame_size": side, "crop_size": side}


def question_text(task: Task) -> str:
    """What follows the video."""
    if not task.choices:
        return f"{task.question}\nAnswer in a few words."
    choices = [f"{letter}. {choice}" for letter, choice in zip(LETTERS, task.choices, strict=False)]
    return "\n".join([task.question, *choices, "Answer with the letter of the correct option."])


def _config(model: str) -> dict[str, Any]:
    """Empty for a model that cannot be found: loading it says why."""
    if is_adapter(model):
        model = str(read_json(Path(model) / ADAPTER_CONFIG).get("base_model_name_or_path"))
    if Path(model).is_dir():
        return read_json(path) if (path := Path(model) / CONFIG).is_file() else {}
    from huggingface_hub import hf_hub_download

    for local_files_only in (True, False):
        with suppress(OSError, ValueError):
            return read_json(Path(hf_hub_download(model, CONFIG, local_files_only=local_files_only)))
    return {}
