"""Masks as people's tools save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

from cog.video.drawing import PALETTE
from cog.video.masks import read_binary_mask, read_label_map, write_binary_mask, write_label_map

DISC = np.hypot(*(np.indices((90, 120)) - 45)) < 30
HARD = Image.fromarray(DISC).convert("L")
SOFT = HARD.filter(ImageFilter.GaussianBlur(1.5))


def with_palette(image, palette):
    image = image.copy()
    image.putpalette(palette)
    return image


def cut_out(alpha, colour):
    image = Image.new("RGBA", alpha.size, colour)
    image.putalpha(alpha)
    return image


FORMS = {
    "blurred": SOFT,
    "feathered": HARD.filter(ImageFilter.GaussianBlur(4)),
    "supersampled": Image.fromarray(np.hypot(*(np.indices((180, 240)) - 90.5)) < 60).convert("L").reduce(2),
    "enlarged": HARD.resize((480, 360), Image.Resampling.LANCZOS),
    "probabilities": SOFT.point(lambda value: 3 + value * 0.97),
    "grey palette": HARD.convert("P"),
    "colour palette": with_palette(HARD, PALETTE.tobytes()),
    "soft, grey palette": SOFT.convert("P"),
    "soft, shrunk": SOFT.quantize(32),
    "hard, shrunk": HARD.quantize(2),
    "one bit": HARD.convert("1"),
    "rgb": SOFT.convert("RGB"),
    "opaque": HARD.convert("RGBA"),
    "cut out": cut_out(SOFT, "black"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_black_and_white_mask_is_one_object_however_it_is_saved(tmp_path, glimpse, form):
    for name in ("plain/a", "other/a"):
        (tmp_path / name).mkdir(parents=True)
    write_label_map(tmp_path / "plain/a/0.png", DISC)
    FORMS[form].save(path := tmp_path / "other/a/0.png")
    assert np.array_equal(read_label_map(path), read_binary_mask(path))
    for truth, predictions in [("plain", "other"), ("other", "plain")]:
        result = glimpse("score", "masks", tmp_path / truth, "--predictions", tmp_path / predictions)
        assert result["count"] == 1 and result["metrics"]["J"] > 96


def test_the_ripples_of_jpeg_are_no_objects(tmp_path):
    HARD.save(tmp_path / "a.jpg", quality=95)
    Image.open(tmp_path / "a.jpg").save(tmp_path / "a.png")
    assert np.array_equal(read_label_map(tmp_path / "a.png"), DISC)


def test_a_frame_with_only_void_stays_empty_where_other_frames_number_their_objects(tmp_path):
    write_label_map(tmp_path / "0.png", DISC * 255)
    write_label_map(tmp_path / "1.png", np.where(DISC, 1, 255))
    assert not read_label_map(tmp_path / "0.png").any()
    assert np.array_equal(read_label_map(tmp_path / "1.png"), DISC)


@given(st.lists(st.integers(0, 254), min_size=1, max_size=200).filter(any), st.integers(3, 9), st.booleans())
def test_numbered_objects_keep_their_numbers(tmp_path_factory, numbers, side, has_palette):
    labels = np.array([[*numbers, 255]], np.uint8).repeat(side, 0).repeat(side, 1)
    image, path = Image.fromarray(labels), tmp_path_factory.getbasetemp() / "numbered.png"
    (with_palette(image, PALETTE.tobytes()) if has_palette else image).save(path)
    assert np.array_equal(read_label_map(path), np.where(labels == 255, 0, labels))


@pytest.mark.parametrize(("benchmark", "value"), [("revos", 1), ("mevis", 255), (None, 255)])
def test_a_mask_holds_the_value_that_its_benchmarks_scorer_takes(tmp_path, benchmark, value):
    write_binary_mask(tmp_path / "a.png", DISC, benchmark)
    assert np.array_equal(Image.open(tmp_path / "a.png"), DISC * value)
    assert np.array_equal(read_binary_mask(tmp_path / "a.png"), DISC)
