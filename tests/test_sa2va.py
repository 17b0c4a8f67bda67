"""Referring sets as find tasks, the questions that are built from them, and the detector."""

import json
import random
import shutil
from collections import Counter

import numpy as np
import pytest
from mock_teacher import completion
from PIL import Image

from cog.datasets.questions import DIRECTIONS, QUARTERS
from cog.datasets.samples_file import read_samples
from cog.episode.rewards import views
from cog.episode.samples import Task
from cog.errors import UserError
from cog.policies.detector import TransformersDetector, phrases_for
from cog.settings import Detection
from cog.video.boxes import Box
from cog.video.masks import decode_rle, encode_rle, object_boxes, read_label_map, rle_box

FRAMES = 40


@pytest.fixture
def prepared(glimpse, tmp_path):
    def prepare(*words):
        result = glimpse("prepare", *words, "--output", tmp_path / "out.jsonl")
        return result, read_samples(tmp_path / "out.jsonl")

    return prepare


@pytest.mark.parametrize(
    ("name", "folder", "targets"),
    [("mevis", "mevis", [1, 1, 2]), ("revos", "revos", [1, 1, 2, 0]), ("reason_vos", "reasonvos", [1, 1, 1])],
)
def test_each_set_becomes_find_tasks(real_data, prepared, name, folder, targets):
    result, samples = prepared(name, real_data / "specimens" / folder)
    assert [len(sample.evidence) for sample in samples] == targets and result["missing_videos"] == 0
    [dog], [swan] = samples[0].evidence, samples[0].distractors
    seconds = samples[0].task.open().seconds
    assert dog.box_at(0).right <= 0.5 <= swan.box_at(0).left and dog.box_at(seconds[3]) and not swan.box_at(seconds[3])


def test_a_split_without_masks_is_prepared_but_not_scored(real_data, prepared, refusal, tmp_path):
    result, _ = prepared("ref_youtube_vos", real_data / "ref_youtube_vos")
    assert (result["count"], result["missing_videos"]) == (46, 10)
    assert "has no labels" in refusal("eval", "--model", "a/b", "--samples", result["output"], "--output_dir", tmp_path)


def test_ref_sav_rows_are_every_fourth_frame(real_data, prepared):
    _, samples = prepared("sa2va", real_data / "specimens/ref_sav")
    dog, swan = (sample.evidence[0] for sample in samples[:2])
    seconds = samples[0].task.open().seconds
    assert (dog.label, len(seconds), [at for at, _ in dog.boxes]) == (
        "A brown dog",
        21,
        pytest.approx(seconds[::4], abs=1e-4),
    )
    assert [bool(swan.box_at(at)) for at in seconds] == [True] * 20 + [False]


def test_real_run_lengths_decode_and_encode_and_give_their_boxes(real_data):
    rows = json.loads((real_data / "sav/sav_000001_manual.json").read_text())["masklet"]
    for rle in (rle for row in rows[::15] for rle in row):
        mask = decode_rle(rle)
        assert encode_rle(mask) == rle and rle_box(rle) == object_boxes(mask.view(np.uint8)).get(1)
    with pytest.raises(UserError, match="not a compressed COCO"):
        decode_rle({"size": [1 << 20, 1 << 20], "counts": "0"})


@pytest.fixture(scope="module")
def mix(tmp_path_factory):
    """MeViS's layout: 150 videos of three squares. Most are there throughout, and most move right."""
    root, rng, videos, masks = tmp_path_factory.mktemp("mix"), random.Random(0), {}, {}
    for number in range(150):
        expressions = {}
        for key, name in enumerate(
            ["a red square", "a blue square", rng.choice(["a box", "a box that appears later"])]
        ):
            first, last = rng.choice([(0, FRAMES), (0, FRAMES), sorted(rng.sample(range(FRAMES + 1), 2))])
            way = np.array(rng.choice([(0, 1), (0, 1), (0, 1), (0, -1), (1, 0), (-1, 0)]))
            masks[f"{number}_{key}"] = [None] * FRAMES
            for frame in range(first, last):
                mask, (top, left) = np.zeros((50, 50), bool), 22 + way * (frame - FRAMES // 2)
                mask[top : top + 6, left : left + 6] = True
                masks[f"{number}_{key}"][frame] = encode_rle(mask)
            expressions[key] = {"exp": name, "anno_id": [f"{number}_{key}"]}
        videos[f"v{number}"] = {"expressions": expressions, "frames": [f"{frame:05}" for frame in range(FRAMES)]}
    (folder := root / "video_datas/mevis/train").mkdir(parents=True)
    (folder / "meta_expressions.json").write_text(json.dumps({"videos": videos}))
    (folder / "mask_dict.json").write_text(json.dumps(masks))
    return root


def test_the_mix_is_split_by_video(mix, prepared):
    train, val = ({s.task.video for s in prepared("sa2va", mix, "--split", split)[1]} for split in ("train", "val"))
    assert (len(train), len(val), train & val) == (135, 15, set())


def test_questions_by_rule_are_true_show_their_evidence_and_need_the_video(mix, prepared):
    result, samples = prepared("sa2va", mix, "--split", "all")
    tracks = {(s.task.video, s.task.question): s.evidence[0] for s in samples if s.task.kind == "find"}
    questions, end = [sample for sample in samples if sample.task.choices], (FRAMES - 1) / 6
    for sample in questions:
        track = tracks[sample.task.video, sample.evidence[0].label]
        (first, start), (last, finish) = track.boxes[0], track.boxes[-1]
        shifts = [start.left - finish.left, finish.left - start.left, start.top - finish.top, finish.top - start.top]
        if sample.category == "order":
            truth = min(sample.task.choices, key=lambda name: tracks[sample.task.video, name].boxes[0][0])
        else:
            quarters = {rule: QUARTERS[min(int(4 * at / end), 3)] for rule, at in (("entry", first), ("exit", last))}
            truth = quarters.get(sample.category) or DIRECTIONS[np.argmax(shifts)]
        assert sample.answer == truth and sample.written_by == "rule"
        assert sample.category == "motion" or "later" not in f"{sample.task.question} {sample.task.choices}"
    shown = [all(views(sample.evidence, np.linspace(0, end, 16))) for sample in questions]
    assert np.mean(shown) > 0.9 and all(result["dropped"].values())

    for rule in ("entry", "exit", "motion"):
        asked = [sample for sample in questions if sample.category == rule]
        places, answers = Counter(s.answer_index for s in asked), Counter(s.answer for s in asked)
        assert len(places) == 4 and max(places.values()) - min(places.values()) <= 1
        assert len(asked) > 10 and max(answers.values()) <= 0.3 * len(asked) + 1
    assert result["categories"]["order"] > 15


def test_the_teacher_writes_questions_and_those_it_answers_blind_are_dropped(real_data, server, prepared):
    def reply(request, _):
        text = request["messages"][0]["content"][0]["text"]
        if "Description:" in text:
            animal, right = ("dog", "low") if "dog" in text else ("swan", "red")
            return completion(f"**Question:** What of the {animal}?\nRight: {right}\nWrong: x\nWrong: y\nWrong: z")
        return completion("red" if "swan" in text else "A")

    server.reply = reply
    for _ in range(2):
        result, samples = prepared("sa2va", real_data / "specimens/ref_sav", "--ask_teacher", *server.words)
        [written] = [sample for sample in samples if sample.category == "detail"]
        assert (written.answer, written.written_by, written.evidence[0].label) == (
            "low",
            "model:some-model",
            "A brown dog",
        )
        assert result["dropped"]["the teacher answers it without the video"] == 1 and len(server.requests) == 6


def test_phrases_come_from_the_question_and_all_choices_alike(video):
    phrases = phrases_for(Task("q", video, "What does the boy hold?", ("a red ball", "the cup")))
    assert phrases[3:] == ["boy", "hold", "red", "ball", "cup"]
    assert phrases == phrases_for(Task("q", video, "What does the boy hold?", ("the cup", "a red ball")))


@pytest.mark.parametrize("model", ["google/owlvit-base-patch32", "facebook/detr-resnet-50"])
def test_real_detectors_find_the_car(real_data, model):
    folder = real_data / "ref_davis/valid"
    truth = object_boxes(read_label_map(folder / "Annotations/car-shadow/00010.png"))[1]
    found = TransformersDetector(Detection(model=model)).detect(
        Image.open(folder / "JPEGImages/car-shadow/00010.jpg"), ["car"]
    )
    assert [each.label for each in found if each.box.iou(truth) > 0.7] == ["car" if "detr" in model else None]


def test_detected_objects_are_marked_for_the_teacher_and_detected_once(video, server, glimpse, monkeypatch, tmp_path):
    from cog.policies import detector

    class Fixed:
        calls = 0

        def __init__(self, settings):
            pass

        def detect(self, image, phrases):
            Fixed.calls += 1
            return [detector.Found(Box(0.1, 0.2, 0.3, 0.4), 1.0, None)]

    monkeypatch.setattr(detector, "TransformersDetector", Fixed)
    server.reply = lambda request, _: completion(
        "Answer: tea" if len(request["messages"]) > 2 else "Look at frame 1: cup #1"
    )
    (tmp_path / "s.jsonl").write_text(json.dumps({"video": str(video), "question": "What?", "answer": "tea"}))
    files = [
        "--samples",
        tmp_path / "s.jsonl",
        "--eval_samples",
        tmp_path / "s.jsonl",
        "--output_dir",
        tmp_path / "run",
    ]
    for _ in range(2):
        glimpse("search", *files, *server.words, "--search.detect", "--num_frames", 2)
        [tree] = [json.loads(path.read_text()) for path in tmp_path.glob("run/search/trees/*/*")]
        assert tree["paths"][0]["actions"][0]["boxes"] == [[0.1, 0.2, 0.3, 0.4]] and Fixed.calls == 2
        shutil.rmtree(tmp_path / "run/search")
