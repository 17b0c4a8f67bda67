import json
import random
from collections import Counter
from dataclasses import replace
from itertools import product

import datasets
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from helpers import grey_frames, write_video
from PIL import Image

from cog.config.settings import World
from cog.datasets.qa.nextqa import read_nextqa
from cog.datasets.samples_file import read_samples, write_samples
from cog.datasets.synthetic import draw_world, invent_film
from cog.episode.samples import Track
from cog.errors import UserError
from cog.system.files import write_json
from cog.video.boxes import Box
from cog.video.masks import encode_rle, object_boxes, read_label_map

LINE = {"video": "a.mp4", "question": "What colour?", "choices": ["red", "blue"], "answer": "blue"}
HEADER = "video,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4"
ROW = '12,9,64,48,"why, then",2,7,CW,a,b,c d,e,f'


def read(tmp_path, text):
    (tmp_path / "s.jsonl").write_bytes(text.encode())
    return read_samples(tmp_path / "s.jsonl")


def test_three_fields_are_enough(tmp_path):
    [sample] = read(tmp_path, '{"video": "clips/a.mp4", "question": "How many?", "answer": 3}')
    assert (sample.task.id, sample.task.video, sample.answer) == ("s_1", tmp_path / "clips/a.mp4", "3")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(LINE),
        "\r\n\r\n" + json.dumps(LINE) + "\r\n \r\n",
        json.dumps({key.title(): value for key, value in LINE.items()}),
        json.dumps(LINE | {"id": None, "evidence": None, "kind": "Question"}),
        *(json.dumps(LINE | {"answer": answer}) for answer in ("B", "b", "(B)", " Blue ", "B. blue")),
    ],
)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, json.dumps(LINE))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"answer": "green"}, "neither the text nor the letter"),
        ({"answer": 1}, "neither the text nor the letter"),
        ({"question": " "}, "question is empty"),
        ({"choises": []}, "did you mean choices"),
        ({"choices": "red, blue"}, "choices: Input should be a valid list"),
        ({"evidence": [{"boxes": [[0, 10, 20, 300, 400]]}]}, "fractions of the frame"),
        ({"evidence": [{"spans": [[3, 1]]}]}, "ends before it starts"),
        ({"evidence": [{"label": "cup"}]}, "needs spans or boxes"),
        ({"kind": "find", "choices": None}, "either targets under evidence or the answer"),
        ({"id": "s_1"}, "already on line 1"),
    ],
)
def test_a_bad_line_is_named(tmp_path, change, cause):
    with pytest.raises(UserError, match=rf"s\.jsonl, line 3: .*{cause}"):
        read(tmp_path, f"{json.dumps(LINE)}\n\n{json.dumps(LINE | change)}")


def test_a_track_has_no_box_while_it_is_away():
    here, there = Box(0, 0, 0.1, 0.1), Box(0.5, 0.5, 1, 1)
    track = Track("cup", ((0, 2.9), (3, 4)), ((0, here), (3, there)))
    assert [track.box_at(seconds) for seconds in (0, 2.8, 2.95, 3, 4.0004, 4.1)] == [
        here,
        here,
        None,
        there,
        there,
        None,
    ]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    draw_world(World(train_videos=4, test_videos=3), 0, folder)
    return folder


def test_samples_survive_a_round_trip_and_load_as_a_dataset(world, tmp_path):
    samples = read_samples(world / "train.jsonl")
    assert {sample.task.kind for sample in samples} == {"question", "find"}
    write_samples(tmp_path / "deep/copy.jsonl", samples)
    assert read_samples(tmp_path / "deep/copy.jsonl") == samples
    table = datasets.Dataset.from_json(str(world / "train.jsonl"), cache_dir=str(tmp_path))
    assert list(table["answer"]) == [sample.answer for sample in samples]


def test_the_worlds_masks_tracks_and_pixels_agree(world):
    for sample in read_samples(world / "test.jsonl"):
        video, tracks = sample.task.open(), sample.evidence + sample.distractors
        for index, frame in video.read(range(len(video.seconds))):
            labels = read_label_map(world / "masks" / video.path.stem / f"{index:05}.png")
            boxes = [box for track in tracks if (box := track.box_at(video.seconds[index]))]
            assert list(object_boxes(labels).values()) == boxes and len(boxes) == 1
            pixels = np.asarray(frame, int)
            assert ((np.abs(pixels - pixels[0, 0]).max(-1) > 35) != (labels > 0)).mean() < 0.002


def test_the_world_does_not_give_its_answers_away(world):
    train, test = (read_samples(world / f"{name}.jsonl") for name in ("train", "test"))
    assert not {sample.task.open().digest for sample in train} & {sample.task.open().digest for sample in test}
    assert all(len(set(sample.task.choices)) == 4 for sample in test)
    films = [invent_film(World(), random.Random(seed)) for seed in range(600)]
    red = Counter(disc.digit for film in films for disc in film.discs if disc.colour == "red")
    assert len(red) == 10 and max(red.values()) < 0.17 * red.total()
    assert any(len(set(disc.places.values())) > 1 for disc in films[0].discs + films[1].discs + films[2].discs)


def nextqa(folder, text):
    (folder / "map_vid_vidorID.json").write_text('{"12": "0001/12"}')
    (folder / "val.csv").write_bytes(text.encode())
    return list(read_nextqa(folder, "val"))


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{HEADER}\r\n{ROW}\r\n",
        f"NExT-QA val\n\n{HEADER.upper()}\n,,,,\n{ROW}\n\n",
        f"{HEADER.replace(',', ';')}\n12;9;64;48;why, then;2;7;cw;a;b;c d;e;f",
        f"{HEADER.replace('video', 'video_id')}\n{ROW.replace(',2,', ',c d,')}",
    ],
)
def test_nextqa_tables_as_people_save_them(tmp_path, text):
    [sample] = nextqa(tmp_path, text)
    assert [sample] == nextqa(tmp_path, f"{HEADER}\n{ROW}")
    assert (sample.task.id, sample.task.question, sample.answer, sample.category) == ("12_7", "why, then", "c d", "CW")


@pytest.mark.parametrize("row", [ROW.replace(",2,", ",5,"), ROW.replace('"', ""), ROW[:-2], "13" + ROW[2:]])
def test_a_bad_nextqa_row_is_named(tmp_path, row):
    with pytest.raises(UserError, match=r"val\.csv, line 3"):
        nextqa(tmp_path, f"{HEADER}\n{ROW}\n{row}")


def test_the_real_nextqa(real_data, glimpse, refusal, tmp_path):
    words = ["prepare", "nextqa", real_data / "nextqa", "--split", "val", "--output", tmp_path / "val.jsonl"]
    result = glimpse(*words)
    assert (result["count"], result["missing_videos"]) == (4996, 569)
    assert len(read_samples(tmp_path / "val.jsonl")) == 4996
    line = refusal("eval", "--model", "some/model", "--samples", tmp_path / "val.jsonl", "--output_dir", tmp_path)
    assert "569 videos are missing" in line

    assert glimpse(*words, "--skip_missing")["count"] == 9
    first = read_samples(tmp_path / "val.jsonl")[0]
    assert first.task.id == "6037747123_6" and first.answer == first.task.choices[2]
    video = first.task.open()
    assert (len(video.seconds), video.size) == (919, (640, 480)) and video.seconds[-1] == pytest.approx(
        918 / 29.97, 1e-3
    )
    by_index = {sample.task.id: sample.answer for sample in read_nextqa(real_data / "nextqa", "val")}
    by_text = {sample.task.id: sample.answer for sample in read_nextqa(real_data / "nextgqa", "val")}
    # The two published editions themselves disagree on one label.
    assert [(by_index[key], text) for key, text in by_text.items() if by_index[key] != text] == [
        ("pat dog", "pull out the needle")
    ]


def test_the_real_ref_davis(real_data, glimpse, tmp_path):
    glimpse("prepare", "ref_davis", real_data / "ref_davis", "--output", tmp_path / "davis.jsonl")
    samples = read_samples(tmp_path / "davis.jsonl")
    assert [len(sample.evidence[0].boxes) for sample in samples] == [50, 40, 40, 60, 49]
    for sample in samples:
        mask = Image.open(real_data / "ref_davis/valid/Annotations" / sample.task.video.name / "00020.png")
        assert sample.evidence[0].box_at(sample.task.open().seconds[20]).to_grid(mask.size) == mask.getbbox()


def test_ref_davis_with_palette_masks(real_data, glimpse, tmp_path):
    glimpse("prepare", "ref_davis", real_data / "specimens/ref_davis_palette", "--output", tmp_path / "davis.jsonl")
    samples = read_samples(tmp_path / "davis.jsonl")
    [swan], [dog] = samples[4].evidence, samples[4].distractors
    assert len(samples) == 8 and dog.box_at(0).right <= 0.5 <= swan.box_at(0).left
    assert dog.box_at(3 / 24) and not swan.box_at(3 / 24)


@pytest.mark.parametrize(
    "text",
    [
        "video,question,A,B,C,answer,remarks\na.mp4,What colour?,red,blue,,b,check this\n",
        "\ufeffMy questions;;;\r\n\r\nVideo;Question;Option 2;Option 1;Answer;\r\n"
        "a.mp4;What colour?;blue;red;Blue;\r\n;;;\r\n",
        "video\tquestion\tchoices\tanswer\tcategory\na.mp4\tWhat colour?\tred | blue\tB\t\n",
    ],
)
def test_a_table_of_questions_equals_the_clean_file(tmp_path, text):
    (tmp_path / "s.csv").write_bytes(text.encode())
    assert read_samples(tmp_path / "s.csv") == read(tmp_path, json.dumps(LINE))


def test_a_line_past_the_limit_and_an_address_are_refused(tmp_path):
    with pytest.raises(UserError, match="line 1: past the limit of 20,000,000"):
        read(tmp_path, " " * 20_000_001)
    with pytest.raises(UserError, match="must be a local path"):
        read(tmp_path, json.dumps(LINE | {"video": "http://127.0.0.1/a.mp4"}))


def test_nextqa_from_parquet_equals_its_csv(tmp_path):
    [expected] = nextqa(tmp_path, f"{HEADER}\n{ROW}")
    (tmp_path / "MC").mkdir()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(tmp_path / "val.csv"), tmp_path / "MC/test-0.parquet")
    task = replace(expected.task, video=tmp_path / "NExTVideo/12.mp4")
    assert list(read_nextqa(tmp_path, "test")) == [replace(expected, task=task)]


def test_the_real_nextqa_survives_a_table(real_data, glimpse, tmp_path):
    for name in ("val.jsonl", "val.csv"):
        glimpse("prepare", "nextqa", real_data / "nextqa", "--output", tmp_path / name)
    assert (tmp_path / "val.csv").read_text("utf-8-sig").startswith('"id","video"')
    assert read_samples(tmp_path / "val.csv") == read_samples(tmp_path / "val.jsonl")


@pytest.mark.parametrize(
    ("name", "output", "cause"),
    [("sa2va", "x.csv", "have evidence"), ("mevis", "x.xlsx", "have evidence"), ("nextqa", "x.txt", "not written as")],
)
def test_an_output_that_cannot_hold_the_samples_is_refused_before_any_is_read(refusal, tmp_path, name, output, cause):
    assert cause in refusal("prepare", name, tmp_path / "nowhere", "--output", tmp_path / "new" / output)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("folder", ["videos", "videos_cropped"])
def test_video_holmes_in_either_layout(glimpse, tmp_path, folder):
    item = {"video ID": "v", "Question ID": 1.0, "Question Type": "SR", "Question": "Who?", "Answer": "B"}
    write_json(tmp_path / "test_Video-Holmes.json", [item | {"Options": {"A": "me", "B": "you"}}])
    for made in ("videos", folder):
        (tmp_path / made).mkdir(exist_ok=True)
    (tmp_path / folder / "v.mp4").touch()
    assert glimpse("prepare", "video_holmes", tmp_path, "--output", tmp_path / "s.jsonl")["missing_videos"] == 0
    [sample] = read_samples(tmp_path / "s.jsonl")
    assert (sample.task.id, sample.task.video) == ("v_1", tmp_path / folder / "v.mp4")


@pytest.mark.parametrize("folder", ["sav_000/sav_train/sav_000", "sav_train/sav_000"])
def test_ref_sav_in_either_layout_and_half_downloaded(glimpse, refusal, tmp_path, folder):
    listed, objects = "sav_000/sav_train/sav_000", {"0": {"formated": "a wall"}}
    videos = {
        name: {"video_path": f"{listed}/{name}.mp4", "anno_path": f"{listed}/{name}.json", "objects": objects}
        for name in ("here", "gone")
    }
    write_json(tmp_path / "Ref-SAV.json", videos)
    write_json(tmp_path / "sam_v_full" / folder / "here.json", {"masklet": [[encode_rle(np.ones((4, 4), bool))]]})
    video = write_video(tmp_path / "sam_v_full" / folder / "here.mp4", grey_frames(2))
    words = ["prepare", "sa2va", tmp_path, "--split", "all", "--output", tmp_path / "s.jsonl"]
    assert f"sam_v_full/{folder}/gone.json is missing; --skip_missing" in refusal(*words)
    result = glimpse(*words, "--skip_missing")
    assert (result["categories"]["find"], result["skipped"], result["missing_videos"]) == (1, 1, 0)
    assert {sample.task.video for sample in read_samples(tmp_path / "s.jsonl")} == {video}


@pytest.mark.parametrize("lost", ["Annotations/b/1.png", "Annotations/b", "JPEGImages/b/1.png"])
def test_skip_missing_covers_masks_and_frames(glimpse, refusal, tmp_path, lost):
    video = {"expressions": {"0": {"exp": "a wall", "obj_id": 1}}, "frames": ["0", "1"]}
    write_json(tmp_path / "meta_expressions/valid/meta_expressions.json", {"videos": {"a": video, "b": video}})
    for parts in product(["Annotations", "JPEGImages"], "ab", ["0.png", "1.png"]):
        if not "/".join(parts).startswith(lost):
            (path := tmp_path.joinpath("valid", *parts)).parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (8, 8), 255).save(path)
    (tmp_path / "ids.txt").write_text("a_0\nb_0")
    words = ["prepare", "ref_davis", tmp_path, "--output", tmp_path / "s.jsonl"]
    assert "is missing; --skip_missing leaves out the samples of b" in refusal(*words)
    assert glimpse(*words, "--skip_missing", "--ids", tmp_path / "ids.txt")["skipped"] == 1
    assert [sample.task.id for sample in read_samples(tmp_path / "s.jsonl")] == ["a_0"]
