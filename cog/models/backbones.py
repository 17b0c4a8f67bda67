"""Everything that differs between model families. To support another, add a class here."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image

from cog.errors import UserError
from cog.models.kernels import cpu
from cog.models.kernels.windows import attend_in_windows
from cog.video.boxes import Size, fit_area
from cog.video.pictures import Picture


class Backbone(ABC):
    decoder_name: ClassVar[str]
    """The language model's attribute on the inner model."""
    vision_names: ClassVar[tuple[str, ...]]
    # The chat template, cut where we splice turns in. Tests compare it with the published template.
    opening: ClassVar[str]
    to_assistant: ClassVar[str]
    to_user: ClassVar[str]
    end_of_turn: ClassVar[str]
    picture_opening: ClassVar[str]
    picture_closing: ClassVar[str]
    text_lead: ClassVar[str]
    """What the template puts between a role and its text."""

    def __init__(self, model: Any, processor: Any) -> None:
        self.model, self.processor = model, processor
        self.decoder = getattr(model.model, self.decoder_name)

    @property
    @abstractmethod
    def token_pixels(self) -> int:
        """The side of the square of pixels that becomes one token."""

    @abstractmethod
    def shown_size(self, picture: Picture) -> Size:
        """The size at which the vision tower sees a picture."""

    @abstractmethod
    def box_grid(self, frame: Picture) -> Size:
        """The grid on which the model writes corners, given an overview frame."""

    @abstractmethod
    def positions(self, picture: Picture) -> np.ndarray:
        """Rotary positions of a picture's tokens, counted from its start: one row per token, one column per axis."""

    @abstractmethod
    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        """Shape positions of one or three columns as the decoder takes them, for a batch of one."""

    @abstractmethod
    def encode(self, images: Sequence[Image.Image]) -> Sequence[torch.Tensor]:
        """Token embeddings for each of some images of one size."""

    def optimise_vision_tower(self) -> None:
        for name in self.vision_names:
            cpu.optimise_for_cpu(getattr(self.model.model, name))

    def token_shape(self, picture: Picture) -> Size:
        width, height = self.shown_size(picture)
        return width // self.token_pixels, height // self.token_pixels

    def token_count(self, picture: Picture) -> int:
        columns, rows = self.token_shape(picture)
        return columns * rows


class Qwen25VL(Backbone):
    """Pictures keep their shape, boxes are pixels of the resized frame, and positions are (time, row, column)."""

    decoder_name = "language_model"
    vision_names = ("visual",)
    opening = "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n"
    to_assistant = "<|im_end|>\n<|im_start|>assistant\n"
    to_user = "\n<|im_start|>user\n"
    end_of_turn = "<|im_end|>"
    picture_opening = "<|vision_start|>"
    picture_closing = "<|vision_end|>"
    text_lead = ""

    @property
    def token_pixels(self) -> int:
        vision = self.model.config.vision_config
        return vision.patch_size * vision.spatial_merge_size

    def shown_size(self, picture: Picture) -> Size:
        return fit_area(picture.source_size, picture.side, self.token_pixels)

    def box_grid(self, frame: Picture) -> Size:
        return self.shown_size(frame)

    def positions(self, picture: Picture) -> np.ndarray:
        columns, rows = self.token_shape(picture)
        return np.indices((1, rows, columns)).reshape(3, -1).T

    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        return positions.T[:, None]

    def encode(self, images: Sequence[Image.Image]) -> Sequence[torch.Tensor]:
        inputs = self.processor.image_processor(images, do_resize=False, return_tensors="pt").to(self.model.device)
        return self.model.model.get_image_features(inputs.pixel_values, inputs.image_grid_thw).pooler_output

    def optimise_vision_tower(self) -> None:
        super().optimise_vision_tower()
        for block in self.model.model.visual.blocks:
            block.attn.forward = partial(attend_in_windows, block.attn)


class SmolVLM(Backbone):
    """Pictures are stretched to a square, and positions are 1D. It has no box convention, so we use percentages."""

    decoder_name = "text_model"
    vision_names = ("vision_model", "connector")
    opening = "<|im_start|>User:"
    to_assistant = "<end_of_utterance>\nAssistant:"
    to_user = "\nUser:"
    end_of_turn = "<end_of_utterance>"
    picture_opening = "<fake_token_around_image><global-img>"
    picture_closing = "<fake_token_around_image>"
    text_lead = " "

    @property
    def token_pixels(self) -> int:
        return self.model.config.vision_config.patch_size * self.model.config.scale_factor

    def shown_size(self, picture: Picture) -> Size:
        return fit_area((1, 1), picture.side, self.token_pixels)

    def box_grid(self, frame: Picture) -> Size:
        return 100, 100

    def positions(self, picture: Picture) -> np.ndarray:
        return np.arange(self.token_count(picture))[:, None]

    def position_ids(self, positions: torch.Tensor) -> torch.Tensor:
        return positions.T[:1]

    def encode(self, images: Sequence[Image.Image]) -> Sequence[torch.Tensor]:
        inputs = self.processor.image_processor(
            [[image] for image in images],
            do_resize=False,
            do_image_splitting=False,
            max_image_size={"longest_edge": images[0].width},
            return_tensors="pt",
        )
        return self.model.model.get_image_features(inputs.pixel_values.to(self.model.device)).pooler_output

    def optimise_vision_tower(self) -> None:
        super().optimise_vision_tower()
        tower = self.model.model.vision_model
        # Patches come out transposed, and every layer's sums would keep that layout.
        tower.embeddings.register_forward_hook(lambda _layer, _inputs, patches: patches.contiguous())
        if cpu.can_pack(tower) and tower.config.hidden_act == "gelu_pytorch_tanh":
            for mlp in (layer.mlp for layer in tower.encoder.layers if isinstance(layer.mlp.fc1, torch.nn.Linear)):
                mlp.fc1.forward = cpu.packed(mlp.fc1.weight, mlp.fc1.bias, gelu="tanh")
                mlp.activation_fn = torch.nn.Identity()


BACKBONES: dict[str, type[Backbone]] = {"qwen2_5_vl": Qwen25VL, "smolvlm": SmolVLM}


def backbone_for(model_type: str, name: str) -> type[Backbone]:
    if model_type not in BACKBONES:
        raise UserError(f"{name} is a {model_type} model; the supported types are {' and '.join(BACKBONES)}")
    return BACKBONES[model_type]
