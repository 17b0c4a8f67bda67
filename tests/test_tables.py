"""Samples files as people save them give the samples of a clean file, or a message with the cause and the line."""

import json
import zipfile
from dataclasses import replace
from datetime import date, time

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cog.datasets.published import read_ids
from cog.datasets.samples_file import read_samples, stream_samples, write_samples
from cog.datasets.samples_table import escape, unescape
from cog.datasets.tables import read_table, workbook
from cog.episode.samples import Sample, Task, Track
from cog.errors import UserError
from cog.video.boxes import Box

LINE = {"video": "clips/a.mp4", "question": "What?", "choices": ["tea", "milk"], "answer": "B"}
HEADER = ["video", "question", "A", "B", "answer"]
ROW = ["clips/a.mp4", "What?", "tea", "milk", "B"]
CSV = "video,question,A,B,answer\n"


@pytest.fixture
def clean(tmp_path):
    return [Sample(Task("s_1", tmp_path / "clips/a.mp4", "What?", ("tea", "milk")), "milk")]


@pytest.fixture
def read(tmp_path):
    def read(text, name="s.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_samples(tmp_path / name)

    return read


def with_columns(names, cells, answer="B"):
    return f"video,question,answer,{names}\nclips/a.mp4,What?,{answer},{cells}\n"


def save_workbook(path, formats=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for place, shown in (formats or {}).items():
            sheet[place].number_format = shown
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        *((f"{other},A,B", "1,tea,milk") for other in ("Q", "n", "x", "#", "No.", "Unnamed: 0", "answer 1", "options")),
        *((f"A,B,{other}", "tea,milk,7") for other in ("question_id", "video_id", "task", "type", "qid", "idx")),
        *((names, "tea,milk") for names in ("a0,a1", "c1,c2", "A),B)", "(A),(B)", "A.,B.", "1,2", "Answer A,Answer B")),
        *((names, "tea,milk") for names in ("option_a,option_b", "OptionA,OptionB", "choice-1,choice-2", "ans0,ans1")),
        ("B,A", "milk,tea"),
        ("A,B,x,y", "tea,milk,3,4"),
        ("A,B,answer 1,answer 2", "tea,milk,tea,tea"),
        ("A,B,C", "tea,milk"),
        ("A,B,category", "tea,milk"),
        ("A,B,note,note", "tea,milk,one,two"),
        ("A,B,answer", "tea,milk,B"),
        ("A,B,split", "tea,milk,test"),
        ("A,B", '"tea" , "milk"  '),
        *((name, "tea|milk") for name in ("options", "Candidates", "Answer Choices")),
        ("choices", "\"['tea', 'milk']\""),
        ("choices", "['tea' 'milk']"),
        ("choices", "\"('tea', 'milk')\""),
        ("choices", '"[""tea"", ""milk""]"'),
        ("choices", "\"{'A': 'tea', 'B': 'milk'}\""),
        ("choices", '"tea\nmilk"'),
        ("choices,tags,evidence", "tea|milk|,[],[]"),
        ("options", "\"['A. tea', 'B. milk']\""),
    ],
)
def test_columns_as_people_name_and_fill_them(read, clean, names, cells):
    assert read(with_columns(names, cells)) == clean


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.csv", f",{CSV}0,clips/a.mp4,What?,tea,milk,B"),
        ("s.csv", f"{CSV}clips\\a.mp4,What?,tea,milk,B"),
        ("s.csv", f"{CSV}.\\clips\\a.mp4,What?,tea,milk,B\n{CSV}"),
        ("s.csv", with_columns("option 1,option 2", "tea,milk", answer="Option 2")),
        ("s.csv", json.dumps(LINE)),
        ("s.txt", "\t".join(HEADER) + "\r\n" + "\t".join(ROW)),
        ("s.md", "|video|question|A|B|answer|\n|---|---|---|---|---|\n|" + "|".join(ROW) + "|"),
        ("s.json", json.dumps([LINE])),
        ("s.json", json.dumps(LINE)),
        ("s.jsonl", "\ufeff\n" + json.dumps([LINE], indent=2)),
        ("s.json", json.dumps([dict(zip(HEADER, ROW, strict=True)) | {"C": None, "question_id": 4}])),
        ("s.jsonl", json.dumps(LINE | {"choices": {"B": "milk", "A": "tea"}, "category": float("nan")})),
    ],
)
def test_files_as_people_save_them(read, clean, name, text):
    assert read(text, name) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f'{CSV}a.mp4,"What?,tea,milk,B\nb.mp4,"Why?",tea,milk,A\n', "line 2: a quote is not closed"),
        (f'{CSV}a.mp4,"What?,tea,milk,B\nb.mp4,Why?",tea,milk,A\n', "line 2: a quote is not closed"),
        ('video,question,answer\na.mp4,"What?,tea\nb.mp4,Why?",so\n', "line 2: a quote is not closed"),
        ('video,question,answer\n\na.mp4,What?,"tea\nb.mp4,Why?,so\n', "line 3: a quote is not closed"),
        ('video,question,answer\na.mp4,"What?,tea\n' + "b.mp4,Why?,so\n" * 10_000, "line 2: .*quote that is not"),
        (f'{CSV}a.mp4,"Tea" or "milk"?,tea,milk,B', "line 2: .*double any quotes inside"),
        (f"{CSV}a.mp4,What, then?,tea,milk,B", "line 2: cell 6 has no column name"),
        (f"{CSV}a.mp4,What?,tea,B", "line 2: the answer is empty"),
        (f"{CSV},What?,tea,milk,B", "line 2: the video is empty"),
        (f"{CSV}a.mp4,What?,tea,milk,1", "line 2: .*count from 0 or from 1, so write a letter from A to B"),
        (f"{CSV}C:\\clips\\a.mp4,What?,tea,milk,B", "line 2: .*a path on Windows"),
        (f"{CSV}a\0.mp4,What?,tea,milk,B", "line 2: .*is not a path"),
        (with_columns("first,second", "tea,milk"), "line 2: the answer is B.*columns first, second, call those A, B"),
        (with_columns("pick from", "tea|milk"), "line 2: the answer is B.*columns pick from"),
        (with_columns("\u0430,\u0431", "tea,milk", answer="\u0411"), "line 2: .*there are no choices"),
        (f"{CSV}a.mp4,What?,,,B\nb.mp4,Why?,tea,milk,A", "line 2: the answer is B, and there are no choices: give"),
        (with_columns("x,y", "tea,milk"), "line 2: the answer is B.*columns x, y"),
        (with_columns("A,B,D", "tea,milk,water"), "line 2: the choice before the column d has no column"),
        (with_columns("option 2,option 3", "tea,milk"), "the choice before the column option 2"),
        (with_columns("A,B,option A", "tea,milk,water"), "columns a and option a are the same choice"),
        (with_columns("A,B,B", "tea,milk,water"), "line 2: b: two columns have this name"),
        (with_columns("A,B,Answer", "tea,milk,A"), "line 2: answer: two columns have this name"),
        (with_columns("A,B,C", "tea,milk,NA"), "line 2: c: NA may stand for an empty cell"),
        (with_columns("A,B", "2-Jan,4-Mar"), "line 2: a: a spreadsheet seems to have turned this into 2-Jan"),
        (with_columns("A,B", "tea,#NAME?"), "line 2: b: a spreadsheet"),
        (with_columns("A,B,id", "tea,milk,1.23457E+11"), "line 2: id: a spreadsheet"),
        (with_columns("choices", '"tea, milk"'), r"line 2: .*texts with \| between them"),
        (with_columns("choises", "tea|milk"), "did you mean choices"),
        (with_columns("A,B,catgory", "tea,milk,x"), "did you mean category"),
        (with_columns("A,B,kind", "tea,milk,causal"), "line 2: .*call it category"),
        (with_columns("A,B,evidence", "tea,milk,the cup"), "line 2: .*if this is a note, rename its column"),
        (with_columns("type", "find", answer="none"), "line 2: type is find: call that column kind"),
        (with_columns("split", "train", "so") + "b.mp4,Why?,so,Test", "line 3: the splits train and test"),
        ("video_path,question,answer\na.mp4,What?,tea", "no header row with video: .*'video_path'"),
        ("\n", "holds no samples"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_table_in_doubt_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(UserError, match=rf"s\.csv.*{cause}"):
        read(text)


def test_what_only_looks_like_a_mistake_is_read_as_written(read):
    text = (
        "video,question,choices,answer,author,remarks\n"
        "a.mp4,Which sign?,'+' sign|[none],A,me,ok\n"
        'a.mp4,"Look, then say:\nwhat, if any?",A. Smith|B. Jones,B,me,ok\n'
        'a.mp4,Is it 5" wide?,,yes,me,ok\n'
        "a.mp4,Which letter is on the door?,,B,me,ok\n"
    )
    assert [(sample.task.question, sample.task.choices, sample.answer) for sample in read(text)] == [
        ("Which sign?", ("'+' sign", "[none]"), "'+' sign"),
        ("Look, then say:\nwhat, if any?", ("A. Smith", "B. Jones"), "B. Jones"),
        ('Is it 5" wide?', (), "yes"),
        ("Which letter is on the door?", (), "B"),
    ]
    grades = read("video,question,answer,author,remarks\na.mp4,What grade?,B,me,ok\na.mp4,Why?,so,me,ok")
    assert [sample.answer for sample in grades] == ["B", "so"]


@pytest.mark.parametrize(
    ("choices", "answer", "label"),
    [
        (["2", "3"], 3.0, "3"),
        ([2.0, 3.0], "3", "3.0"),
        ([True, False], False, "false"),
        (["True", "False"], True, "True"),
        (["no", "yes"], True, "yes"),
        (None, True, "true"),
        (None, 0, "0"),
    ],
)
def test_numbers_and_booleans_as_answers(read, choices, answer, label):
    [sample] = read(json.dumps(LINE | {"choices": choices, "answer": answer}), "s.jsonl")
    assert sample.answer == label


@pytest.mark.parametrize("answer", ["Answer: B", "The answer is milk.", "B. a cup of milk", "B (milk)", "Option B"])
def test_a_label_with_words_around_it(read, clean, answer):
    assert read(json.dumps(LINE | {"answer": answer}), "s.jsonl") == clean


@pytest.mark.parametrize("answer", ["B. tea", "A, B", "B or A", "A) or B)", "not milk", "C. water", "A cup"])
def test_a_label_that_names_no_one_choice_is_refused(read, answer):
    with pytest.raises(UserError, match="neither the text nor the letter"):
        read(json.dumps(LINE | {"answer": answer}), "s.jsonl")


def test_a_rate_with_a_decimal_comma(read):
    assert read("video;question;answer;fps\nframes;What?;tea;29,97")[0].task.fps == 29.97


def test_a_readers_records_may_come_from_pandas(tmp_path, clean, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "by_pandas.py").write_text(
        "import pandas\ndef read(path):\n    return pandas.read_parquet(path).to_dict('records')"
    )
    path = save_parquet(tmp_path / "s.parquet", LINE | {"fps": float("nan"), "seen": [1, 2]})
    assert list(stream_samples(path, "by_pandas:read")) == clean


def test_times_as_a_clock_shows_them(read):
    evidence = [{"spans": [["1:23", "0:01:30.5"]], "boxes": [["01:24", 0, 0, 1, 1]]}]
    [sample] = read(json.dumps(LINE | {"evidence": evidence}), "s.jsonl")
    assert sample.evidence == (Track("object", ((83, 90.5),), ((84, Box(0, 0, 1, 1)),)),)
    assert read(with_columns("choices,evidence", f'tea|milk,"{evidence}"')) == [sample]
    [sample] = read(with_columns("choices,evidence", "tea|milk,1:23-1:30 | 95 to 98"))
    assert sample.evidence == (Track("object", ((83, 90), (95, 98))),)
    with pytest.raises(UserError, match=r"line 1: evidence.*1:75"):
        read(json.dumps(LINE | {"evidence": [{"spans": [["1:23", "1:75"]]}]}), "s.jsonl")


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("s.txt", "\t".join(HEADER).encode("utf-16"), "is not UTF-8 text.*save it as UTF-8"),
        ("s.xls", b"\xd0\xcf", "save it as .xlsx"),
        ("s.xlsx", CSV, "is no Excel workbook"),
        ("s.parquet", CSV, "as Parquet"),
        ("s.json", json.dumps({"data": [LINE]}, indent=1), "one sample a line, or an array"),
        ("s.json", json.dumps([LINE, 3]), "item 2: not a dict"),
        ("s.json", json.dumps([LINE], indent=1)[:-3], "line 10: not valid JSON"),
        ("s.jsonl", json.dumps(LINE | {"spans": [[1, 2]]}), "line 1: spans belong in a track"),
    ],
)
def test_a_file_that_cannot_be_read_is_told_why(read, name, data, cause):
    with pytest.raises(UserError, match=cause):
        read(data, name)


def test_a_workbook_is_read_from_the_one_sheet_with_the_table(tmp_path, clean):
    rows = [["My questions"], [], [None, *HEADER, "checked"], [None, *ROW, date(2020, 1, 2)], []]
    assert read_samples(save_workbook(tmp_path / "s.xlsx", About=[["Read me"]], Questions=rows)) == clean
    with pytest.raises(UserError, match="on the sheets train, test: save each"):
        read_samples(save_workbook(tmp_path / "s.xlsx", train=rows, test=rows))


@pytest.mark.parametrize(
    ("value", "shown", "text"),
    [
        (3.0, "General", "3"),
        (0, "General", "0"),
        (0.1 + 0.2, "General", "0.3"),
        (0.07, "0%", "7%"),
        (7, "000", "007"),
        (True, "General", "true"),
        (time(1, 23), "h:mm", "1:23"),
        ("2-Jan", "@", "2-Jan"),
    ],
)
def test_a_workbooks_cell_is_read_as_it_was_typed(tmp_path, value, shown, text):
    path = save_workbook(tmp_path / "s.xlsx", {"D2": shown}, one=[HEADER, [*ROW[:3], value, "B"]])
    assert read_samples(path)[0].answer == text


@pytest.mark.parametrize(
    ("value", "shown", "cause"),
    [
        (date(2020, 1, 2), "d-mmm", "turned D2 into a date"),
        ("#N/A", "General", "D2 holds the error"),
        ("=C2", "General", "formula in D2 has no stored result"),
        (1.234567890123456e17, "General", "only 15 digits of D2"),
        (5, '"$"0', "unit is only in its format"),
    ],
)
def test_a_cell_that_excel_changed_is_named(tmp_path, value, shown, cause):
    path = save_workbook(tmp_path / "s.xlsx", {"D2": shown}, one=[HEADER, [*ROW[:3], value, "B"]])
    with pytest.raises(UserError, match=f"row 2: b: .*{cause}"):
        read_samples(path)


def test_a_workbook_that_is_damaged_inside_or_past_the_limit(tmp_path, monkeypatch):
    whole = save_workbook(tmp_path / "whole.xlsx", one=[HEADER, ROW])
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "s.xlsx", "w") as cut:
        for name in source.namelist():
            cut.writestr(name, source.read(name)[: -200 if "sheet1" in name else None])
    with pytest.raises(UserError, match="is damaged"):
        read_samples(tmp_path / "s.xlsx")
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(UserError, match="past the limit of 1,000 bytes"):
        read_samples(whole)


def save_parquet(path, *rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return path


def test_parquet_with_lists_floats_and_gaps(tmp_path, clean):
    assert read_samples(save_parquet(tmp_path / "s.parquet", LINE | {"__index_level_0__": 5, "tags": None})) == clean
    row = {"ID": 7.0, "video": "a.mp4", "question": "How many?", "A": 0, "B": 3.0, "C": float("nan"), "answer": 0}
    [sample] = read_samples(save_parquet(tmp_path / "s.parquet", row))
    assert (sample.task.id, sample.task.choices, sample.answer) == ("7", ("0", "3"), "0")


def test_predictions_and_ids_come_in_the_same_formats(tmp_path):
    (tmp_path / "p.csv").write_text(",id,answer\n0,7,B\n1,8\n")
    book = save_workbook(tmp_path / "p.xlsx", one=[["ID", "Answer"], [7, "B"], [8.0]])
    parquet = save_parquet(tmp_path / "p.parquet", {"id": 7, "answer": "B"}, {"id": 8, "answer": None})
    for path in (tmp_path / "p.csv", book, parquet):
        rows = [row for _, row in read_table(path, {"id", "answer"})]
        assert rows == [{"id": "7", "answer": "B"}, {"id": "8", "answer": ""}] and read_ids(path) == ["7", "8"]


@pytest.mark.parametrize("text", ["7\n8", '\ufeffID\r\n"7",\r\n\r\n8\xa0\r\n', "qid\n7\n8", '[7, "8"]'])
def test_ids_as_people_list_them(tmp_path, text):
    (tmp_path / "ids.txt").write_bytes(text.encode())
    assert read_ids(tmp_path / "ids.txt") == ["7", "8"]


AWKWARD = ["=1+1", "-5", "-ish", "@me", "'=x", "'+' sign", "2-Jan", "#N/A", "NA", "-", "007", "a|b", "['a']", "é", "A"]
pieces = st.sampled_from([*AWKWARD, ",", ";", '"', "'", "\n", "\t", " ", "a.mp4", "[", "]", "{", "\\", "1.5E+11"])
texts = st.lists(pieces, min_size=1, max_size=4).map("".join).map(str.strip).filter(bool)


@given(texts)
def test_escaped_text_is_never_run_and_reads_back(text):
    cell = escape(text)
    assert unescape(cell, "id") == text and (cell[0] not in "=+-@" or not cell.strip("-.0123456789"))


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".parquet", ".json", ".jsonl"])
@settings(max_examples=40)
@given(question=texts, choices=st.lists(texts, min_size=2, max_size=4), tags=st.lists(texts, max_size=2))
@example(question="=HYPERLINK(1)", choices=AWKWARD, tags=AWKWARD)
@example(question="What?", choices=["tea", "A"], tags=[])
@example(question="What?", choices=["tea", "NA"], tags=["a|b"])
def test_samples_are_written_in_the_format_of_their_name_without_loss(
    tmp_path_factory, suffix, question, choices, tags
):
    path = tmp_path_factory.mktemp("written") / f"s{suffix}"
    task = Task(question, path.with_name("-a.mp4"), question, tuple(choices), fps=29.97)
    samples = [
        Sample(task, choices[0], category=question, tags=tuple(tags)),
        Sample(replace(task, id="open", choices=()), choices[1], source="mine"),
        Sample(replace(task, id="twice", choices=("x", "x")), "x", choice=1),
    ]
    write_samples(path, samples)
    assert read_samples(path) == samples


def test_other_programs_read_what_is_written(tmp_path, clean):
    sample = replace(clean[0], category="=1+1")
    for suffix in (".csv", ".xlsx", ".json", ".parquet"):
        write_samples(tmp_path / f"s{suffix}", [sample])
    assert (tmp_path / "s.csv").read_text("utf-8-sig").replace('"', "").splitlines() == [
        "id,video,kind,question,A,B,answer,category",
        "s_1,clips/a.mp4,question,What?,tea,milk,milk,'=1+1",
    ]
    cell = openpyxl.load_workbook(tmp_path / "s.xlsx").active["H2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert json.loads((tmp_path / "s.json").read_text())[0]["choices"] == ["tea", "milk"]
    assert pyarrow.parquet.read_table(tmp_path / "s.parquet")["choices"].to_pylist() == [["tea", "milk"]]


def test_samples_that_do_not_fit_a_format_are_refused(tmp_path, clean):
    tracked = replace(clean[0], evidence=(Track("cup", ((1, 2),), ((1, Box(0, 0, 0.5, 1)),)), Track("when", ((3, 4),))))
    for name, sample, cause in [
        ("s.csv", tracked, "have evidence"),
        ("s.xlsx", replace(clean[0], category="long" * 10_000), "too long for a cell"),
        ("s.tsv", replace(clean[0], category="a\rb"), "control character"),
        ("s.yaml", clean[0], "not written as .yaml"),
    ]:
        with pytest.raises(UserError, match=cause):
            write_samples(tmp_path / name, [sample])
    assert not list(tmp_path.iterdir())
    write_samples(tmp_path / "s.parquet", [tracked])
    assert read_samples(tmp_path / "s.parquet") == [tracked]


NAMES = ["A", "B", "C", "a0", "a1", "n", "choices", "options", "tags", "evidence", "id", "kind", "fps", "split", ""]
values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | texts | st.sampled_from(["B", "1:23-1:30", "~x", "\0"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["A", "B", "spans"]), inner),
    max_leaves=5,
)


@given(
    names=st.lists(st.sampled_from(NAMES), max_size=4),
    body=st.lists(pieces | st.sampled_from([",", "a.mp4,What?,B,"]), max_size=20),
    change=st.dictionaries(st.sampled_from([*NAMES, *LINE]), values, max_size=3),
)
def test_any_file_gives_samples_or_one_line_that_names_it(tmp_path_factory, names, body, change):
    folder = tmp_path_factory.mktemp("fuzz")
    (folder / "s.csv").write_text(",".join(["video,question,answer", *names]) + "\n" + "".join(body))
    (folder / "s.jsonl").write_text(json.dumps(LINE | change))
    for path in folder.iterdir():
        try:
            assert all(sample.answer for sample in read_samples(path))
        except UserError as error:
            assert str(error).startswith(str(path)) and "\n" not in str(error)
