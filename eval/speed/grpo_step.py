"""A whole GRPO step (sample, reward, reference, update) on one new video, against TRL's stock GRPOTrainer.

Both sides get the same weights, adapter, prompt tokens and number of sampled tokens. Ours starts from the video file
with an empty feature cache; the baseline is handed frames that are already decoded and resized.
"""

import random

import torch
from datasets import Dataset
from random_models import save_random_model
from scenery import write_scenery
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer

from cog.episode import conversation
from cog.episode.rewards import Reward
from cog.episode.samples import Sample, Task
from cog.episode.trajectory import Trajectory
from cog.policies.hardware import choose_dtype
from cog.policies.local.weights import add_adapter, load_adapter, load_backbone, load_model
from cog.settings import Lora, Recipe, Rules, Runtime
from cog.training.arguments import DEFAULTS, trainer_config
from cog.training.grpo import GlimpseGRPOTrainer
from cog.video.pictures import render


def prepare(folder, options):
    for seed, sample in enumerate(_samples(folder, options)):
        write_scenery(sample.task.video, seed)
    # Not zero, as after SFT, so that both sides run a reference adapter.
    model = load_model(_base(folder, options), Runtime())
    add_adapter(model, Lora(rank=16), seed=0)
    for name, parameter in model.network.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=1e-3)
    model.network.save_pretrained(folder / "adapter")


def ours(folder, options, clock):
    model = load_model(str(folder / "adapter"), Runtime(dtype=options.dtype, cache_dir=folder / "cache"), True)
    model.banned = torch.cat([model.banned, model.banned.new_tensor([model.chat.end_of_turn])])
    lengths = []

    def reward(sample, end):
        prompt = model.chat.cue(end.after(0))
        lengths.append(sum(1 if isinstance(item, int) else model.backbone.token_count(item) for item in prompt))
        lengths.append(len(end.turns[0].tokens))
        return Reward(0.0, None, random.random())

    recipe = Recipe(grpo={"trainer": _shared_fields(options) | {"questions_per_batch": 1}})
    config = trainer_config("grpo", recipe, folder / "ours")
    trainer = GlimpseGRPOTrainer(model, _samples(folder, options), _rules(options), reward, config)
    _train(trainer, clock)
    return {"tokens_per_step": sum(lengths) // options.steps, "dtype": str(model.dtype)}


def baseline(folder, options, clock):
    dtype = choose_dtype(options.dtype)
    backbone = load_backbone(str(folder / "adapter"), dtype)
    processor = backbone.processor
    # Without these, the stock processor would tile or resize each frame, and do more work than ours.
    processor.image_processor.do_resize = processor.image_processor.do_image_splitting = False
    rows = []
    for sample in _samples(folder, options):
        start = Trajectory.start(sample.task, _rules(options))
        message = conversation.prompt(start, backbone.box_grid(start.picture(0)))
        images = dict(render({part: backbone.shown_size(part) for part in message if not isinstance(part, str)}))
        content = [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in message]
        rows.append({"prompt": [{"role": "user", "content": content}], "images": list(images.values())})
    placeholders = [getattr(backbone.model.config, f"{kind}_token_id", None) for kind in ("image", "video")]
    placeholders = [token for token in placeholders if token is not None]
    config = GRPOConfig(
        output_dir=str(folder / "baseline"),
        use_cpu=not torch.cuda.is_available(),
        bf16=dtype == torch.bfloat16,
        per_device_train_batch_size=options.baseline_batch,
        gradient_accumulation_steps=options.group // options.baseline_batch,
        max_completion_length=options.tokens,
        generation_kwargs={"min_new_tokens": options.tokens, "use_cache": True, "suppress_tokens": placeholders},
        **DEFAULTS["grpo"] | _shared_fields(options),
    )

    def reward(completions, **_):
        return [random.random() for _ in completions]

    network = load_adapter(backbone.model, str(folder / "adapter"), trainable=True)
    trainer = GRPOTrainer(network, reward, config, Dataset.from_list(rows), processing_class=processor)
    _train(trainer, clock)
    return {"tokens_per_step": trainer.state.num_input_tokens_seen // options.steps, "dtype": str(dtype)}


def _base(folder, options):
    kind, _, shape = options.model.partition(":")
    return save_random_model(shape, folder / "base") if kind == "random" else options.model


def _shared_fields(options):
    return {
        "max_steps": options.steps,
        "num_generations": options.group,
        "beta": 0.04,
        "activation_checkpointing": options.checkpointing,
        "save_strategy": "no",
        "disable_tqdm": True,
    }


def _rules(options):
    return Rules(
        num_frames=options.frames, frame_size=options.frame_size, max_glimpses=0, max_turn_tokens=options.tokens
    )


def _samples(folder, options):
    return [Sample(Task(str(n), folder / f"{n}.mp4", "What happens in this video?"), "-") for n in range(options.steps)]


def _train(trainer, clock):
    class Timing(TrainerCallback):
        def on_step_begin(self, *_, **__):
            clock.start()

        def on_step_end(self, *_, **__):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            clock.stop()

    trainer.add_callback(Timing())
    trainer.train()
