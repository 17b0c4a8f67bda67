"""A decoded frame as a player shows it: upright, with square pixels, in SDR."""

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorPrimaries, Interpolation, VideoReformatter
from PIL import Image

from cog.video.corrections import Correction
from cog.video.hdr import HDR_TRANSFERS, sdr_lut
from cog.video.images import needs_backdrop, on_white

EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
"""The scaler's fast path is a level or two too dark, which an HDR curve would magnify."""


def render_frame(
    frame: av.VideoFrame, stream: av.VideoStream, converter: VideoReformatter, backdrop: bool
) -> Image.Image:
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    is_wide, layout = _colour_correction(frame), "rgba" if backdrop else "rgb24"
    pixels = converter.reformat(frame, width, format=layout, interpolation=EXACT if is_wide else None).to_ndarray()
    image = on_white(Image.fromarray(pixels)) if backdrop else Image.fromarray(pixels)
    if is_wide:
        image = image.filter(sdr_lut(frame.color_trc, frame.color_primaries))
    if _is_mirrored(frame):  # the angle comes from the matrix's first row, which this flip leaves as it is
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def frame_corrections(frame: av.VideoFrame) -> set[Correction]:
    found = {Correction.MIRROR} if _is_mirrored(frame) else set()
    if colour := _colour_correction(frame):
        found.add(colour)
    if has_alpha(frame) and needs_backdrop(Image.fromarray(frame.to_ndarray(format="rgba"))):
        found.add(Correction.ALPHA)
    return found


def has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or len(frame.format.components) in (2, 4)


def _colour_correction(frame: av.VideoFrame) -> Correction | None:
    if frame.color_trc in HDR_TRANSFERS:
        return Correction.TONE_MAP
    return Correction.GAMUT if frame.color_primaries == ColorPrimaries.BT2020 else None


def _is_mirrored(frame: av.VideoFrame) -> bool:
    # `frame.side_data` would tie the frame into a cycle, and its pixels would wait for the garbage collector.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return False
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    return a * d < b * c
