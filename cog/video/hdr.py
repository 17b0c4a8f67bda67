"""HDR and wide-gamut pictures, brought into the range and colours that models were trained on.

FFmpeg's scaler can convert these too, but it takes seconds to set up for each video, and it clips the highlights.
"""

from functools import cache

import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL.ImageFilter import Color3DLUT

HDR_TRANSFERS = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
REFERENCE_WHITE_NITS = 203
"""Of a sheet of paper in an HDR picture, by ITU-R BT.2408."""
KNEE = 0.6
"""Light up to this share of reference white is kept as it is. All that is brighter is rolled off into the rest."""
LUT_SIZE = 65

# The x and y of red, green and blue. All have the white point D65.
_CHROMATICITIES: dict[int, tuple[tuple[float, float], ...]] = {
    ColorPrimaries.BT709: ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06)),
    ColorPrimaries.BT2020: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    ColorPrimaries.SMPTE432: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),
}
_D65 = (0.3127, 0.3290)


@cache
def sdr_lut(transfer: int, primaries: int) -> Color3DLUT:
    """From coded RGB to sRGB. One fixed curve, so that a frame never depends on its neighbours."""
    signal = np.indices((LUT_SIZE,) * 3).reshape(3, -1)[::-1].T / (LUT_SIZE - 1)  # red changes fastest
    to_xyz = _to_xyz(primaries if primaries in _CHROMATICITIES else ColorPrimaries.BT2020)
    if transfer == ColorTrc.SMPTE2084:
        light = _pq_nits(signal) / REFERENCE_WHITE_NITS
    elif transfer == ColorTrc.ARIB_STD_B67:
        light = _hlg_nits(signal, luminance=to_xyz[1]) / REFERENCE_WHITE_NITS
    else:
        light = _from_srgb(signal)
    light = np.maximum(light @ np.linalg.solve(_to_xyz(ColorPrimaries.BT709), to_xyz).T, 0)
    if transfer in HDR_TRANSFERS:
        light = _roll_off(light)
    return Color3DLUT(LUT_SIZE, _to_srgb(np.minimum(light, 1)).astype(np.float32))


def _to_xyz(primaries: int) -> np.ndarray:
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*_CHROMATICITIES[primaries], _D65)]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])


def _from_srgb(signal: np.ndarray) -> np.ndarray:
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_srgb(light: np.ndarray) -> np.ndarray:
    return np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def _pq_nits(signal: np.ndarray) -> np.ndarray:
    """The PQ EOTF of ITU-R BT.2100."""
    root = signal ** (1 / 78.84375)
    return 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: np.ndarray, luminance: np.ndarray) -> np.ndarray:
    """The HLG EOTF of ITU-R BT.2100, on its reference display of 1,000 nits."""
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene * (scene @ luminance)[:, None] ** 0.2


def _roll_off(light: np.ndarray) -> np.ndarray:
    """All three channels are scaled alike, which keeps hue and saturation."""
    peak = np.maximum(light.max(1, keepdims=True), KNEE)
    excess = (peak - KNEE) / (1 - KNEE)
    return light * (KNEE + (1 - KNEE) * excess / (1 + excess)) / peak
