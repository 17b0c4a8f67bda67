"""A trained adapter as a folder to share: stock PEFT loads it, or stock transformers once merged."""

import shutil
from pathlib import Path

import torch

from cog.config.model_folder import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Training, is_adapter, read_training, write_training
from cog.errors import UserError
from cog.models.weights import base_name, fit_adapter, load_adapter, load_backbone
from cog.system.files import atomically
from cog.training.checkpoints import saving


def export(adapter: Path, output: Path, merge: bool = False, dtype: str = "auto") -> None:
    training = read_training(adapter)
    if training is None or not is_adapter(adapter):
        raise UserError(f"{adapter} is neither a run that has trained a model nor one of its adapters")
    if output.is_file() or (output.is_dir() and any(output.iterdir())):
        raise UserError(f"{output} is not empty: export to a new folder")
    base = base_name(str(adapter))
    backbone = load_backbone(base, torch.float32 if merge else None)
    network = (load_adapter if merge else fit_adapter)(backbone.model, str(adapter))
    if merge:
        # float32 unless asked: most of an update made at a rate of 1e-6 is finer than bfloat16 can hold.
        network = network.merge_and_unload().to(torch.bfloat16 if dtype == "bfloat16" else torch.float32)
    with saving("the export", output, "nothing of it is kept"), atomically(output) as folder:
        folder.mkdir()
        if merge:
            network.save_pretrained(folder)
        else:
            for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS):
                shutil.copyfile(adapter / name, folder / name)
        backbone.processor.save_pretrained(folder)
        write_training(folder, training)
        (folder / "README.md").write_text(_model_card(base, training, merge), encoding="utf-8")


def _model_card(base: str, training: Training, merged: bool) -> str:
    # The Hub refuses a card whose base_model is not one of its own.
    base_line = "" if Path(base).is_dir() else f"base_model: {base}\n"
    rules = "\n".join(f"| {name} | {value} |" for name, value in training.rules.model_dump().items())
    return f"""---
{base_line}library_name: {"transformers" if merged else "peft"}
pipeline_tag: video-text-to-text
tags: [chain-of-glimpse]
---

# A Chain-of-Glimpse model

{"Merged weights of" if merged else "A LoRA adapter for"} `{Path(base).name}`, after {training.stage.upper()}.
{_what_was_taught(training)}

```python
import cog

print(cog.load("path/to/this/folder").ask("video.mp4", "What is in the cup?").answer)
```

It was trained with these settings, which `glimpse.json` holds and `cog.load` applies:

| setting | value |
| --- | --- |
{rules}
"""


def _what_was_taught(training: Training) -> str:
    if training.glimpses == 0 or not training.rules.max_glimpses:
        return (
            "It was taught to answer a question about a video from its frames alone: no taught episode has a glimpse."
        )
    if training.glimpses is None:
        return "It answers a question about a video. How often it was taught to glimpse was not recorded."
    return (
        "It answers a question about a video, and may first glimpse: box objects and see them close up.\n"
        f"The episodes that it was taught have {training.glimpses:.2g} glimpses on average."
    )
