import pytest
from helpers import RULES, look, play
from hypothesis import given
from hypothesis import strategies as st

from cog.episode import conversation, grammar
from cog.episode.actions import Answer, Glimpse, Malformed, dump_action, load_action
from cog.episode.answers import parse_choice, parse_targets, state_choice
from cog.episode.rewards import reward
from cog.episode.samples import Sample, Task
from cog.episode.voting import Prediction
from cog.video.boxes import Box

GRID = (100, 100)
CHOICES = ("a dog runs", "blue", "7", "I sleep")

REPLIES = [
    ("Based on the clip, the answer is (C).", "C"),
    ("The answer is B. A is a distractor.", "B"),
    ("Answer: A. Actually, answer: D", "D"),
    ("Answer: AB", None),
    ("", None),
    ("Answer: A or B", None),
    ("Answer: A, C", None),
    ("Answer: B. C", None),
    ("Answer: E", None),
    ("Answer is D", "D"),
    ("**Answer:** b", "B"),
    ("Answer: Blue.", "B"),
    ("Answer: 7", "C"),
    ("Answer: A dog runs", "A"),
    ("Answer: A cat sits", None),
    ("Answer: D. I sleep", "D"),
    ("Answer: option C", "C"),
]


@pytest.mark.parametrize("max_glimpses", [0, 3])
@pytest.mark.parametrize(("reply", "letter"), REPLIES)
def test_reward_and_evaluation_read_an_answer_alike(video, reply, letter, max_glimpses):
    task, rules = Task("q", video, "What?", CHOICES), RULES.model_copy(update={"max_glimpses": max_glimpses})
    end = play(task, conversation.read_reply(play(task, rules=rules), reply, GRID), rules=rules)
    assert Prediction(end, 1).to_dict().get("choice") == letter
    rewarded = [name for name, text in zip("ABCD", CHOICES, strict=True) if reward(Sample(task, text), end, 0).total]
    assert rewarded == ([letter] if letter else [])


@given(st.lists(st.sampled_from(["A", "b", "C.", "7", "a dog", "the answer is B", "B or C"]), min_size=2, unique=True))
def test_a_stated_choice_reads_back_as_itself(choices):
    for index, choice in enumerate(choices):
        turn = grammar.render(Answer(state_choice(choice, choices)), GRID)
        assert parse_choice(grammar.parse(turn, GRID).text, choices) == index


def test_a_choice_whose_text_looks_like_something_else():
    assert parse_choice("B. B. King", ("Elvis", "Bach", "B. B. King")) == 2
    assert parse_choice("the answer is unknown", ("no", "the answer is unknown")) == 1
    assert parse_choice("x", ("y", "x")) == 1


@pytest.mark.parametrize(
    ("text", "targets"),
    [("none", []), ("None.", []), ("2", [1]), ("Objects 1 and 3", [0, 2]), ("3, 1", [0, 2]), ("4", None), ("0", None)],
)
def test_targets(text, targets):
    assert parse_targets(text, glimpsed=3) == targets


@pytest.mark.parametrize(
    ("text", "action"),
    [
        ("Hm.\nLook at frame 2: cup [10,20,40,60]", look(1, Box(0.1, 0.2, 0.4, 0.6))),
        ("look at frame 1: a [0, 0, 50, 50]; b [50.0,50,120,100].", look(0, Box(0, 0, 0.5, 0.5), Box(0.5, 0.5, 1, 1))),
        ("The answer is unclear. Look at frame 1: [0,0,50,50]", look(0, Box(0, 0, 0.5, 0.5))),
        ("**Look at frame 1:** cup [0,0,50,50], hand [0,0,50,50]", look(0, *[Box(0, 0, 0.5, 0.5)] * 2)),
        ("Look at frame 1: cup [0,0,50,50]\nAnswer: B", Answer("B")),
    ],
)
def test_turns(text, action):
    assert grammar.parse(text, GRID) == action


@pytest.mark.parametrize(
    "text", ["", "no idea", "Look at frame 1:", "Look at frame 1: cup [1,2,3", "Look at frame 1: cup [1,2,3,nan]"]
)
def test_malformed_turns(text):
    assert isinstance(grammar.parse(text, GRID), Malformed)


corner = st.integers(0, 100)
boxes = st.tuples(corner, corner, corner, corner).filter(lambda c: c[0] < c[2] and c[1] < c[3])
fragments = [
    "Look at frame ",
    "Answer:",
    "answer is ",
    "1",
    "9" * 30,
    ":",
    "[",
    "]",
    ",",
    ";",
    " ",
    "\n",
    "-",
    "A",
    "٣",
]
tricky_text = st.lists(st.sampled_from(fragments) | st.text(max_size=3), max_size=25).map("".join)


@given(st.integers(0, 500), st.lists(st.tuples(boxes, tricky_text), min_size=1, max_size=4), tricky_text)
def test_a_glimpse_survives_text_and_storage_whatever_its_words(frame, labelled, thought):
    corners, labels = zip(*labelled, strict=True)
    glimpse = Glimpse(frame, tuple(Box.from_grid(each, GRID) for each in corners), labels, thought)
    assert grammar.parse(grammar.render(glimpse, GRID), GRID) == glimpse
    assert vars(load_action(dump_action(glimpse))) == vars(glimpse)


@given(tricky_text, st.sampled_from([{}, {"choices": CHOICES}, {"kind": "find"}]))
def test_no_reply_crashes_an_episode(video, text, fields):
    task = Task("q", video, "What?", **fields)
    end = play(task, grammar.parse(text, GRID))
    assert reward(Sample(task, "blue"), end, 0.5).total in (0, 1)
