"""J and F, and the segmentation benchmarks' protocols."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mask_metrics import official_j_and_f
from PIL import Image

from cog.datasets.catalogue import read_clips
from cog.evaluation.jf import j_and_f
from cog.evaluation.pairing import score_objects
from cog.video.masks import read_binary_mask, write_binary_mask, write_label_map

SPECIMENS = {"mevis": "mevis", "revos": "revos", "reason_vos": "reasonvos", "ref_davis": "ref_davis_palette"}


def test_pairs_equal_the_official_evaluator(real_data):
    folder = real_data.parent / "goldens/jf"
    for name, case in json.loads((folder / "expected.json").read_text()).items():
        counted = ~read_binary_mask(folder / case["void"]) if "void" in case else True
        masks = (read_binary_mask(folder / case[key]) & counted for key in ("prediction", "truth"))
        assert j_and_f(*masks) == pytest.approx((case["J"], case["F"]), abs=1e-9), name


def test_folders_equal_the_official_evaluator(real_data, glimpse, tmp_path):
    folder, truth = real_data.parent / "goldens/jf", real_data / "ref_davis/valid/Annotations"
    inner = shutil.copytree(truth, tmp_path / "inner")
    for sequence in inner.iterdir():
        for path in sorted(sequence.iterdir())[:: len(list(sequence.iterdir())) - 1]:
            path.unlink()
    expected = json.loads((folder / "osvos_expected.json").read_text())
    for official, masks in [(expected["all_frames"], truth), (expected["without_first_and_last"], inner)]:
        result = glimpse("score", "masks", masks, "--predictions", folder / "osvos")
        assert result["metrics"] == pytest.approx({key: 100 * official[key] for key in ("J", "F", "J&F")}, abs=1e-9)
        assert result["groups"]["dog"]["F"] == pytest.approx(100 * official["sequences"]["dog"]["F"], abs=1e-9)


@given(st.sampled_from([1, 2, 63, 64, 65, 127, 128, 500]), st.integers(1, 300), st.integers(1, 40), st.integers(0, 999))
def test_packed_bits_equal_the_plain_computation(width, height, grain, seed):
    rng = np.random.default_rng(seed)
    coarse = rng.random((2, height // grain + 1, width // grain + 1)) < rng.choice([0, 0.02, 0.5, 1], (2, 1, 1))
    masks = coarse.repeat(grain, 1).repeat(grain, 2)[:, :height, :width]
    assert j_and_f(*masks) == official_j_and_f(*masks)


def stripes(*numbers):
    return np.array([numbers] * 20, np.uint8).repeat(20, 1)


def test_objects_are_paired_whatever_their_numbers_and_one_takes_the_union():
    def js(*pairs):
        return [scores["J"] for scores in score_objects(pairs)]

    assert js((stripes(7, 3, 0), stripes(1, 2, 2))) == [1, 0.5]
    assert js((stripes(1, 0, 0), stripes(1, 2, 0)), (stripes(1, 0, 0), stripes(1, 0, 0))) == [1, 0.5]
    assert js((stripes(1, 2, 0), stripes(1, 1, 0)), (stripes(0, 2, 0), stripes(1, 1, 0))) == [0.75]
    assert js((stripes(0), stripes(0)), (stripes(4), stripes(0)), (None, stripes(0))) == [pytest.approx(1 / 3)]


def test_a_missing_mask_scores_nothing_and_another_size_is_fitted(glimpse, refusal, tmp_path):
    for name in ("truth/a", "ours/a"):
        (tmp_path / name).mkdir(parents=True)
    for frame in "01":
        write_label_map(tmp_path / f"truth/a/{frame}.png", stripes(0, 1))
    words = ["score", "masks", tmp_path / "truth", "--predictions", tmp_path / "ours"]
    assert "none of the 2 frames" in refusal(*words)
    Image.fromarray(stripes(0, 255).repeat(2, 0).repeat(2, 1)).save(tmp_path / "ours/a/1.png")
    result = glimpse(*words)
    assert (result["metrics"]["J&F"], result["missing"], result["resized"]) == (50, 1, 1)


@pytest.fixture
def perfect(real_data, tmp_path):
    """Write a specimen's truth as its predictions, and return the words that score them."""

    def write(name):
        root = real_data / "specimens" / SPECIMENS[name]
        for clip in read_clips(name, root, "valid_u" if name == "mevis" else "valid"):
            for query in clip.queries:
                (tmp_path / query.folder).mkdir(parents=True)
                for position, frame in enumerate(clip.frames):
                    write_binary_mask(
                        tmp_path / query.folder / f"{frame}.png", clip.masks.union(query.targets, position)
                    )
        return ["score", name, root, "--predictions", tmp_path]

    return write


@pytest.mark.parametrize(
    ("name", "lost", "count", "score"),
    [
        ("mevis", "dog_swan/2", 3, 200 / 3),
        ("reason_vos", "MOSE_dog_swan_2/2", 3, 200 / 3),
        (
            "revos",
            "made/val/dog_swan/0",
            3,
            50,
        ),  # the one referring expression weighs as much as the two reasoning ones
        ("revos", "made/val/dog_swan/3", 3, 100),
        ("ref_davis", "dog_swan/5", 8, 87.5),
    ],
)
def test_each_benchmark_takes_its_own_layout_and_its_own_mean(perfect, glimpse, tmp_path, name, lost, count, score):
    words = perfect(name)
    assert set(glimpse(*words)["metrics"].values()) == {100}
    shutil.rmtree(tmp_path / lost)
    result = glimpse(*words)
    assert (result["count"], result["metrics"]["J&F"]) == (count, pytest.approx(score))
    assert ("R" in result["metrics"]) == (name == "revos")


def test_ref_davis_has_two_protocols_and_a_list_takes_a_subset(perfect, glimpse, tmp_path):
    words = perfect("ref_davis")
    for old, new in [("0", "spare"), ("4", "0"), ("spare", "4")]:  # the dog and the swan are taken for each other
        (tmp_path / "dog_swan" / old).rename(tmp_path / "dog_swan" / new)
    protocols = glimpse(*words)["protocols"]
    assert (protocols["per_expression"]["J"], protocols["referformer"]["J"]) == (75, 100)
    (tmp_path / "ids.txt").write_text("dog_swan_0\ndog_swan_1\n")
    assert glimpse(*words, "--ids", tmp_path / "ids.txt")["metrics"]["J"] == 50


def test_a_split_without_masks_says_so(real_data, refusal, tmp_path):
    assert "no published masks" in refusal(
        "score", "ref_youtube_vos", real_data / "ref_youtube_vos", "--predictions", tmp_path
    )
