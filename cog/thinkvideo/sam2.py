"""transformers' SAM2, a frame at a time. A frame's features are shared, and a session forgets what it will not read."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import interpolate
from transformers import Sam2VideoInferenceSession, Sam2VideoModel, Sam2VideoProcessor

from cog.models.hardware import choose_device, choose_dtype, loading
from cog.thinkvideo.attention import patch_attention
from cog.thinkvideo.colours import Colours, colour_cells
from cog.thinkvideo.parts import Region
from cog.video.boxes import Size

Features = list[torch.Tensor]
"""SAM2's levels of features for one frame, and after them its colours at the size of a raw mask."""

_KEYFRAME = 0
_BOX_CORNERS, _ON_THE_OBJECT = [2, 3], 1


class Sam2:
    def __init__(self, name: str, dtype: str) -> None:
        with loading(name):
            self.model = Sam2VideoModel.from_pretrained(
                name, dtype=choose_dtype(dtype), use_safetensors=True, trust_remote_code=False
            )
            self.processor = Sam2VideoProcessor.from_pretrained(name, trust_remote_code=False)
        self.model.to(choose_device())
        patch_attention(self.model)
        self.positions: list[torch.Tensor] = []
        """The position embeddings of the features, which are the same for every frame."""

    def shrink(self, frame: Image.Image) -> torch.Tensor:
        """A frame as the encoder takes it."""
        return (
            self.processor.video_processor(videos=[frame], return_tensors="pt")
            .pixel_values_videos[0]
            .to(self.model.dtype)
        )

    @torch.inference_mode()
    def encode(self, pixels: torch.Tensor) -> Features:
        output = self.model.get_image_features(pixels.to(self.model.device), return_dict=True)
        self.positions = output.fpn_position_encoding
        normaliser = self.processor.video_processor
        mean, deviation = (
            torch.tensor(values)[:, None, None] for values in (normaliser.image_mean, normaliser.image_std)
        )
        colours = colour_cells(pixels[0, :, 2::4, 2::4].float() * deviation + mean)
        return [*output.fpn_hidden_states, colours.view(-1, 1, 1)]


class Session:
    """One instance, in one direction from its keyframe. SAM2 heeds only distances in time, so we count steps."""

    def __init__(self, sam2: Sam2, regions: Sequence[Region], check_colours: bool) -> None:
        self.sam2, self.regions, self.steps = sam2, regions, 0
        self.colours = Colours() if check_colours else None
        self.state = self._new_state()

    @torch.inference_mode()
    def step(self, features: Features, size: Size) -> np.ndarray:
        model, state = self.sam2.model, self.state
        *features, cells = [level.to(model.device) for level in features]
        if self.steps == _KEYFRAME:
            self._prompt(features)
        state.cache.cache_vision_features(
            self.steps, {"vision_feats": features, "vision_pos_embeds": self.sam2.positions}
        )
        # Given a frame, SAM2 streams. It looks at no pixel of it, since the features are in its cache.
        logits = model(state, frame_idx=self.steps, frame=torch.empty(0)).pred_masks
        if self.colours and not self.colours.admit(cells.flatten()[logits.flatten() > 0]):
            del self.memories["non_cond_frame_outputs"][self.steps]  # or it would go on following the impostor
            logits = torch.zeros_like(logits)
        self._forget()
        self.steps += 1
        return (interpolate(logits.float(), size[::-1], mode="bilinear")[0, 0] > 0).cpu().numpy()

    def fork(self) -> Self:
        """Just after the keyframe: a session for the other direction."""
        twin = copy(self)
        twin.state, twin.colours = self._new_state(), copy(self.colours)
        twin.memories["cond_frame_outputs"].update(self.memories["cond_frame_outputs"])
        return twin

    @property
    def memories(self) -> dict[str, dict[int, dict[str, torch.Tensor]]]:
        return self.state.output_dict_per_obj[0]

    def _new_state(self) -> Any:
        model = self.sam2.model
        state = Sam2VideoInferenceSession(None, None, None, model.device, model.device, model.device, model.dtype)
        state.obj_id_to_idx(1)
        return state

    def _prompt(self, features: list[torch.Tensor]) -> None:
        """A plain box prompts the tracker as it is. Otherwise each region's best mask is cut, and their union does."""
        model, prompts = self.sam2.model, [self._points(region) for region in self.regions]
        self.state.obj_with_new_inputs = [1]
        if len(prompts) == 1 and not self.regions[0].points:
            self.state.add_point_inputs(0, _KEYFRAME, prompts[0])
            return
        levels = zip(
            [*features[:-1], features[-1] + model.no_memory_embedding], model.backbone_feature_sizes, strict=True
        )
        maps = [level.permute(1, 2, 0).view(1, -1, *shape) for level, shape in levels]
        masks = [
            model._single_frame_forward(None, prompt["point_coords"], prompt["point_labels"], image_embeddings=maps)
            for prompt in prompts
        ]
        self.state.add_mask_inputs(0, _KEYFRAME, torch.stack([mask.high_res_masks > 0 for mask in masks]).any(0))

    def _points(self, region: Region) -> dict[str, torch.Tensor]:
        model, labels = self.sam2.model, _BOX_CORNERS + [_ON_THE_OBJECT] * len(region.points)
        places = torch.tensor([[[region.box[:2], region.box[2:], *region.points]]], dtype=torch.float32)
        return {
            "point_coords": (places * model.image_size).to(model.device),
            "point_labels": torch.tensor([[labels]], dtype=torch.int32, device=model.device),
        }

    def _forget(self) -> None:
        """Beside the keyframe, SAM2 reads the mask memories of the last 6 steps and the pointers of the last 15."""
        state, config, recent = self.state, self.sam2.model.config, self.memories["non_cond_frame_outputs"]
        state.processed_frames.clear()
        state.cache.clear_all()
        state.frames_tracked_per_obj[0].clear()
        for outputs in (*recent.values(), *self.memories["cond_frame_outputs"].values()):
            outputs.pop("high_res_masks", None)
        if fading := recent.get(self.steps + 1 - config.num_maskmem):
            recent[self.steps + 1 - config.num_maskmem] = {"object_pointer": fading["object_pointer"]}
        recent.pop(self.steps + 1 - max(config.max_object_pointers_in_encoder, config.num_maskmem), None)
