"""One reader of replies serves the reward, the search, `eval` and `score`."""

import json
import re
from collections import Counter

import pytest
from helpers import RULES, look, play
from hypothesis import given
from hypothesis import strategies as st
from mock_teacher import completion
from reply_forms import DRINKS, FORMS, MILK, NOTHING

from cog.episode import conversation, grammar
from cog.episode.actions import Answer, Glimpse, Malformed
from cog.episode.answers import canonical, parse_choice, parse_label
from cog.episode.dialogue import MAX_REPLY_CHARACTERS, REFUSAL, Reply
from cog.episode.markup import without_reasoning
from cog.episode.rewards import reward
from cog.episode.samples import LETTERS, Sample, Task, Track
from cog.errors import SampleError
from cog.evaluation.submissions import Said
from cog.policies.endpoint import EndpointTeacher
from cog.system.journal import read_journal
from cog.thinkvideo.replies import read_output_list, read_regions, read_verdict
from cog.video.boxes import THOUSANDTHS, Box

DIRECT = RULES.model_copy(update={"max_glimpses": 0})
CUP, HAND = Box(0.1, 0.2, 0.4, 0.6), Box(0.5, 0.5, 1, 1)


class Says:
    def __init__(self, text):
        self.text = text

    def ask(self, dialogues):
        return [Reply(self.text) for _ in dialogues]


def after_reply(task, reply, rules=RULES):
    """As a local model's turn is read, in GRPO and in `eval`."""
    return play(task, conversation.read_reply(play(task, rules=rules), reply, THOUSANDTHS), rules=rules)


def after_teacher(task, reply, rules=RULES, objects=()):
    """As an endpoint's turn is read, in a search and in `eval`."""
    start = play(task, rules=rules)
    return start.step(EndpointTeacher(Says(reply), objects).act({0: start})[0])


def paid(task, end):
    return [text for text in dict.fromkeys(task.choices) if reward(Sample(task, text), end, 0).total]


@pytest.mark.parametrize(("reply", "choices", "letter"), FORMS, ids=lambda value: ascii(value)[:40])
def test_the_reward_the_search_eval_and_score_agree(video, reply, choices, letter):
    task, index = Task("q", video, "What?", choices), letter and LETTERS.index(letter)
    assert Said(reply).about(Sample(task, choices[0])).choice == index
    for end in (after(task, reply, rules) for after in (after_reply, after_teacher) for rules in (RULES, DIRECT)):
        assert end.choice == index and paid(task, end) == ([choices[index]] if letter else [])
        if letter:  # and as a training target
            assert after_reply(task, grammar.render(end.actions[-1], THOUSANDTHS)).choice == index


def through_eval_and_score(rows, video, server, glimpse, folder):
    """Each row's accuracy from `eval` of a server that gives its reply, and from `score` of a file that holds it."""
    questions = [
        {"id": str(n), "video": str(video), "question": f"Question {n}?", "choices": row["choices"]}
        | {"answer": row["choices"][LETTERS.index(row["label"])], "category": row["model"]}
        for n, row in enumerate(rows)
    ]
    (folder / "samples.jsonl").write_text("".join(json.dumps(question) + "\n" for question in questions))
    server.reply = lambda asked, _: completion(rows[int(re.search(r"Question (\d+)\?", json.dumps(asked))[1])]["reply"])
    words = ["--samples", folder / "samples.jsonl", "--num_frames", 1, "--frame_size", 64, *server.words]
    glimpse("eval", *words, "--output_dir", folder / "run")
    [stored] = (folder / "run").rglob("predictions.jsonl")
    evaluated = {record["id"]: record["scores"]["accuracy"] for record in read_journal(stored)}

    benchmark = [
        {"qid": n, "video_uid": "v", "question": "What?", "choices": row["choices"], "right_answer": row["label"]}
        | {"clue_intervals": [[0, 1]], "sub_category": f"row {n}"}
        for n, row in enumerate(rows)
    ]
    (folder / "cgbench_mini.json").write_text(json.dumps(benchmark))
    filed = folder / "replies.jsonl"
    filed.write_text("".join(json.dumps({"id": str(n), "answer": row["reply"]}) + "\n" for n, row in enumerate(rows)))
    groups = glimpse("score", "cg_bench", folder, "--split", "mini", "--predictions", filed)["groups"]
    return [(evaluated[str(n)] > 0, groups[f"row {n}"]["accuracy"] > 0) for n in range(len(rows))]


def test_the_commands_agree(video, server, glimpse, tmp_path):
    replies = [reply for reply in (*MILK, *NOTHING) if reply and "\ud800" not in reply]
    rows = [{"model": "any", "choices": DRINKS, "label": "B", "reply": reply} for reply in replies]
    marks = through_eval_and_score(rows, video, server, glimpse, tmp_path)
    assert dict(zip(replies, marks, strict=True)) == {reply: (reply in MILK,) * 2 for reply in replies}


def test_real_replies_score_as_their_authors_judged(real_data, video, server, glimpse, tmp_path):
    rows = [json.loads(line) for line in (real_data / "replies/tempcompass.jsonl").read_text().splitlines()]
    count, gap, extra = Counter(), Counter(), Counter()
    for row, (evaluated, scored) in zip(
        rows, through_eval_and_score(rows, video, server, glimpse, tmp_path), strict=True
    ):
        assert evaluated == scored, row
        count[row["model"]] += 1
        gap[row["model"]] += scored - row["credited"]
        extra[row["model"]] += scored and not row["credited"]
    assert len(count) == 3
    assert all(abs(gap[model]) <= 0.04 * total and extra[model] < 0.01 * total for model, total in count.items())


NAMES = ["{letter}", "({letter})", "{letter}. {text}", "{text}", "**{letter}**", "option {letter}", "the {text}"]
WRAPS = [
    "{}",
    "Answer: {}",
    "The answer is {}",
    "<answer>{}</answer>",
    "\\boxed{{{}}}",
    '{{"answer": "{}"}}',
    "答案是{}",
    "Final answer: {}",
]
JOINS = [" ", ", ", " or ", " and ", "/", "\n", "\n\n", "; ", ". ", ", maybe ", ". Or ", " & ", "\n- ", "或", " | "]


@given(st.permutations(range(4)), st.integers(2, 4), *map(st.sampled_from, (NAMES, WRAPS, JOINS)), st.booleans())
def test_naming_several_choices_earns_nothing(video, order, count, name, wrap, join, wraps_each):
    names = [name.format(letter=LETTERS[at], text=DRINKS[at]) for at in order[:count]]
    reply = join.join(map(wrap.format, names)) if wraps_each else wrap.format(join.join(names))
    task = Task("q", video, "What?", DRINKS)
    assert paid(task, after_reply(task, reply)) == paid(task, after_reply(task, reply, DIRECT)) == []


DENIALS = ["not {}", "anything but {}", "{} is wrong", "it can't be {}", "surely not {}", "{} is not right"]


@given(st.integers(0, 3), *map(st.sampled_from, (NAMES, WRAPS, DENIALS)))
def test_denying_a_choice_does_not_name_it(at, name, wrap, denial):
    assert parse_choice(wrap.format(denial.format(name.format(letter=LETTERS[at], text=DRINKS[at]))), DRINKS) is None


@given(st.permutations(range(4)), *map(st.sampled_from, (NAMES, WRAPS, [". Actually, ", "\nWait, no. ", ". Sorry, "])))
def test_a_correction_counts_as_its_last_answer(order, name, wrap, join):
    reply = join.join(wrap.format(name.format(letter=LETTERS[at], text=DRINKS[at])) for at in order[:2])
    assert parse_choice(reply, DRINKS) == order[1]


@pytest.mark.parametrize("opening", ["<think>", ""])
@pytest.mark.parametrize(
    ("said", "target"),
    [
        ("B", "Answer: B"),
        ("It is white.\n**B. milk**", "It is white.\nAnswer: B. milk"),
        ("It is white. The answer is \\boxed{B}", "It is white.\nAnswer: B"),
        ("A cup.\nLook at frame 1: cup [100,200,400,600]", "A cup.\nLook at frame 1: cup [100,200,400,600]"),
    ],
)
def test_reasoning_is_no_part_of_a_training_target(video, opening, said, target):
    end = after_teacher(Task("q", video, "What?", DRINKS), f"{opening}Maybe the answer is A. No.</think>\n{said}")
    assert grammar.render(end.actions[-1], THOUSANDTHS) == target


def test_marks_and_refusals_are_read_outside_reasoning(video):
    task = Task("q", video, "What?", DRINKS)
    reply = "<think>Answer: A</think>Look at frame 1: cup #1 <think>Look at frame 2: hand #9"
    assert after_teacher(task, reply, objects=[[CUP]]).actions == (look(0, CUP),)
    for asked in (task, Task("q", video, "Who?")):
        assert after_teacher(asked, "<think>Hm.</think>I'm sorry, I can't help.", DIRECT).fault == REFUSAL


def test_thinkvideo_reads_outside_reasoning():
    assert read_verdict("<think>Verdict: yes") is None
    assert read_verdict("Verdict: yes</think>No.") is False
    listed = "[{keyframe: 2, description: a dog}]"
    assert read_output_list(f"<think>Output list: []</think>{listed}", 3) == [(1, "a dog")]
    [region] = read_regions('<think>{"bbox": [1,1,9,9]}</think>{"bbox": [0.1,0.2,0.4,0.6]}', (840, 840))
    assert region.box == CUP
    with pytest.raises(SampleError):
        read_output_list(f"<think>Output list: {listed}", 3)


SAME = [
    ("cup", "The cup.", "a cup", "**Cup**", '"cup"'),
    ("2", "two", "Two.", "2.0", "+2", "\uff12", "\u0662", "二", "$2$"),
    ("29", "29.00", "twenty-nine"),
    ("3 m", "3m", "three metres", "3.0 m", "3\\text{ m}"),
    ("3", "3.0"),
    ("-3", "\u22123", "minus three"),
    ("1.5", "1.50", "1,5"),
    ("1200", "1,200", "one thousand two hundred"),
    ("1/2", "\\frac{1}{2}", "½"),
    ("50%", "50 percent"),
    ("café", "cafe\u0301", "CAFE"),
    ("红色", "红色。", "红 色"),
    ("t-shirt", "T shirt"),
    ("vitamin A", "Vitamin a."),
    *[(text,) for text in ("15", "3 km", "not a cup", "vitamin", "A", "30", "$3", "50", "10²", "102", "1 2", "12")],
    *[(text,) for text in ("C", "C++", "C#", "1:30", "130", "3-5", "35", "año", "ano", "か", "が", "?", "!", "cups")],
]


def test_free_answers_are_equal_exactly_when_they_mean_the_same(video):
    forms = [{canonical(text) for text in group} for group in SAME]
    assert all(len(form) == 1 for form in forms) and len(set().union(*forms)) == len(SAME)
    task = Task("q", video, "What?")
    for label, *others in SAME:
        for text in others:
            assert reward(Sample(task, label), after_reply(task, f"Answer: {text}"), 0).total == 1


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("<think>Answer: bowl</think>The cup.", "cup"),
        ("<answer>cup</answer> I hope that helps.", "cup"),
        ("So the answer is $\\boxed{\\text{cup}}$.", "cup"),
        ('```json\n{"answer": "cup", "why": "it has a handle"}\n```', "cup"),
        ('{"answer": 3.0}', "3"),
        ("Answer: cup\n\nIt has a handle.", "cup"),
        ("The answer is two. There is one on each side.", "2"),
        ("Answer: St. Louis", "st louis"),
        ("Answer: bowl. Actually, answer: cup", "cup"),
        ("答案是杯子。", "杯子"),
        ("\\boxed{1} \\boxed{2}", None),
        ("<answer>cup</answer> or <answer>bowl</answer>", None),
        ("<think>cup", None),
    ],
)
def test_free_answers(video, reply, answer):
    given = after_reply(Task("q", video, "What?"), reply, DIRECT).answer
    assert (given and canonical(given)) == (answer and canonical(answer))


def test_a_label_is_read_strictly():
    choices = ("tea", "the milk", "3")
    assert {
        parse_label(text, choices) for text in ("B", "b", "(B)", "B.", "Option B", "B. milk", "Milk", "\uff22")
    } == {1}
    assert parse_label("3.0", choices) == parse_label("three", choices) == 2
    for text in ("", "D", "2", "B. tea", "B or C", "B, C", "It is B", "probably milk", "\\boxed{B}", "not tea"):
        assert parse_label(text, choices) is None
    assert parse_label("cup", ("a cup", "the cup")) is None


@pytest.mark.parametrize(
    "turn",
    [
        *(
            f"Look at frame 1: {boxes}"
            for boxes in [
                "cup [0.1,0.2,0.4,0.6]; hand [.5, .5, 1, 1.02]",
                "cup (100, 200, 400, 600), hand (500, 500, 1000, 1000)",
                "cup(100,200),(400,600)hand(500,500),(1000,1000)",
                "<|object_ref_start|>cup<|object_ref_end|><|box_start|>(100,200),(400,600)<|box_end|>"
                " hand [500 500 1000 1000]",
                "<ref>cup</ref><box>[[100, 200, 400, 600]]</box> hand <box>500,500,1000,1000</box>",
                "cup [[100,200],[400,600]]; hand [50%, 50%, 100%, 100%]\nThat will tell.",
                '\n```json\n[{"bbox_2d": [100, 200, 400, 600], "label": "cup"},\n'
                '{"label": "hand", "bbox_2d": [500, 500, 1000, 1000]}]\n```',
                '[{"box_2d": [200, 100, 600, 400], "label": "cup"}, '
                '{"name": "hand", "xmin": 500, "ymin": 500, "xmax": 1000, "ymax": 1000}]',
                'cup {"bbox_2d": [100,200,400,600]}; hand {"bbox_2d": [500,500,1000,1000]}',
            ]
        ),
        "Look at **frame 1**\uff1acup \uff08100\uff0c200\uff0c400\uff0c600\uff09; "
        "hand [x1=500, y1=500, x2=1000, y2=1000]",
        "Look at frame 1\ncup [100,200,400,600]\nhand [500,500,1000,1000]",
        '[{"frame": 1, "bbox_2d": [100,200,400,600], "label": "cup"}, '
        '{"bbox_2d": [500,500,1000,1000], "label": "hand"}]',
    ],
)
def test_boxes_as_models_write_them(turn):
    glimpse = grammar.parse(turn, THOUSANDTHS)
    assert glimpse == look(0, CUP, HAND) and glimpse.labels == ("cup", "hand")


@pytest.mark.parametrize(
    "boxes", ["[1,2,3,4,5]", "[1,2,3,4]; b (5,6", '[{"bbox_2d": [1,2,3,4]}, {"bbox_2d": [1,', "(1,2)"]
)
def test_a_broken_box_is_not_passed_over(boxes):
    assert isinstance(grammar.parse(f"Look at frame 1: a {boxes}", THOUSANDTHS), Malformed)


@pytest.mark.parametrize(
    "corners", ["0,0,1,1", "0.4,0.6,0.1,0.2", "0.5,0.5,0.5,0.9", "0.5,0.5,0.5001,0.5001", "2000,0,3000,9"]
)
def test_a_degenerate_box_is_never_a_hit(video, corners):
    task = Task("q", video, "What?", DRINKS)
    end = after_reply(task, f"Look at frame 1: cup [{corners}]")
    end = end if end.done else play(task, *end.actions, Answer("B"))
    assert reward(Sample(task, "milk", (Track("cup", ((0, 3),)),)), end, 1).evidence == 0


grids = st.sampled_from([(100, 100), THOUSANDTHS, (28, 28), (448, 252), (1, 1)])
fractions = st.sampled_from([0, 1e-4, 1e-3, 0.01, 1]) | st.floats(0, 1)
labels = st.sampled_from(["cup", "a (1,2,3,4)", "{x}", '{"a" 1}', "<think>", "\\boxed{1}", "答案是", "<box>", "cup (2"])


@given(grids, st.lists(st.tuples(st.builds(Box, *[fractions] * 4), labels), min_size=1, max_size=3))
def test_a_written_box_reads_back_on_every_grid(grid, labelled):
    boxes, names = zip(*labelled, strict=True)
    read = grammar.parse(grammar.render(Glimpse(0, boxes, names), grid), grid)
    assert [box.to_grid(grid) for box in read.boxes] == [box.to_grid(grid) for box in boxes]


PIECES = [
    *"{}[]()$*\n -AB1.,:\"'\\`<三\u0301水\ud800\ue000\u0130\u017f",
    "Answer: ",
    "answer is A ",
    "\\boxed{",
    "<think>",
]
PIECES += ["</think>", "<answer>", "one ", "million ", "[1,2,3,4]", '{"answer":', "Look at frame 1: ", "not ", "so "]
PIECES += ["milk ", " or ", "actually ", "because ", '"frame": 1', '"bbox_2d":', "0.5", "十"]
noise = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25).map("".join)


@given(noise, st.lists(noise.filter(str.strip), min_size=2, max_size=4) | st.just(DRINKS) | st.just(()), st.booleans())
def test_no_reply_or_choice_crashes_the_reader(reply, choices, is_direct):
    action = grammar.read(reply, choices, THOUSANDTHS, is_direct)
    if choices and isinstance(action, Answer):
        assert parse_choice(action.text, choices) == parse_choice(reply, choices) in range(len(choices))
    assert len(without_reasoning(reply)) <= len(reply) and canonical(reply) == canonical(f" {reply} ")


@pytest.mark.parametrize("piece", [" ", "\\boxed{", "$", "</think>", "answer is not A ", "\u0301"])
def test_the_longest_reply_is_read(piece):
    filler = piece * (MAX_REPLY_CHARACTERS // len(piece))
    assert grammar.read(f"Look at frame 1: {filler}\n\nAnswer: B", DRINKS) == Answer("B")
