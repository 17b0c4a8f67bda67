"""The transition, the rollout loop, the rewards and the vote."""

from dataclasses import replace

import pytest
from helpers import RULES, look, play
from hypothesis import given
from hypothesis import strategies as st

from cog.episode import conversation
from cog.episode.actions import Answer, Malformed, Turn
from cog.episode.rewards import Reward, reward
from cog.episode.rollout import rollout
from cog.episode.samples import Sample, Track
from cog.episode.voting import vote
from cog.video.boxes import Box

CUP, HAND, WHOLE = Box(0, 0, 0.5, 0.5), Box(0.5, 0.5, 1, 1), Box(0, 0, 1, 1)
CUP_TRACK = Track("cup", ((1, 2),), ((1, CUP), (2, CUP)))
HAND_TRACK = Track("hand", ((2, 3),), ((2, HAND), (3, HAND)))
RIGHT, WRONG = Answer("C"), Answer("A")


@pytest.mark.parametrize(
    ("actions", "fault"),
    [
        ([look(4, CUP)], "no such frame"),
        ([look(-1, CUP)], "no such frame"),
        ([look(2, CUP), look(1, CUP)], "frame goes back in time"),
        ([look(0, CUP, CUP, CUP)], "too many boxes"),
        ([look(0, Box(0.5, 0, 0.2, 1))], "empty box"),
        ([look(0, CUP)] * 4, "no glimpse left"),
        ([look(1, CUP), Answer("perhaps")], "answer names no choice"),
        ([look(1, CUP), Malformed("no action")], "no action"),
    ],
)
def test_a_turn_against_the_rules_ends_the_episode_with_nothing(task, actions, fault):
    end = play(task, *actions)
    assert end.done and end.fault == fault
    assert reward(Sample(task, "7", (CUP_TRACK,)), end, 0.5) == Reward(0, 0, 0)


def test_the_reply_to_a_glimpse_is_its_numbered_crops(task):
    state = play(task, look(1, CUP), look(2, HAND, CUP))
    assert conversation.observation(state) == ["Object 2", state.picture(2, HAND), "Object 3", state.picture(2, CUP)]
    assert state.picture(2, HAND).index == 20
    assert conversation.observation(state.step(Turn(look(2, CUP))))[-1] == "Answer now."


def test_rollout_asks_only_for_unfinished_episodes(task):
    asked = []

    class Counting:
        def act(self, trajectories):
            asked.append(list(trajectories))
            return {row: Turn(look(0, CUP) if len(state.turns) < row else RIGHT) for row, state in trajectories.items()}

    assert [len(end.glimpses) for end in rollout(Counting(), [play(task)] * 3)] == [0, 1, 2]
    assert asked == [[0, 1, 2], [1, 2], [2]]


@pytest.mark.parametrize(
    ("actions", "evidence", "total"),
    [
        ([look(1, CUP), RIGHT], 1, 1.5),
        ([look(1, CUP), WRONG], 1, 0.5),
        ([RIGHT], 0, 1),
        ([look(0, CUP), RIGHT], 0, 1),
        ([look(1, WHOLE), RIGHT], 0.25, 1.125),
        ([look(1, CUP), look(2, CUP), RIGHT], 2 / 3, 4 / 3),
        ([look(1, CUP, HAND), RIGHT], 2 / 3, 4 / 3),
    ],
)
def test_rewards_worked_by_hand(task, actions, evidence, total):
    scored = reward(Sample(task, "7", (CUP_TRACK,)), play(task, *actions), alpha=0.5)
    assert (scored.evidence, scored.total) == pytest.approx((evidence, total))


def test_ten_copies_of_the_right_box_earn_less_than_one(task):
    rules = RULES.model_copy(update={"max_boxes": 10})
    ten = play(task, look(1, *[CUP] * 10), RIGHT, rules=rules)
    assert reward(Sample(task, "7", (CUP_TRACK,)), ten, 0.5).evidence == pytest.approx(2 / 11)


def test_spans_alone_and_no_labels(task):
    spans = Sample(task, "7", (Track("event", ((0.9, 1.1), (2.7, 3.2))),))
    assert reward(spans, play(task, look(1, CUP, HAND), RIGHT), 0.5).evidence == pytest.approx(2 / 3)
    assert reward(spans, play(task, look(1, CUP), look(3, CUP), RIGHT), 0.5).evidence == 1
    assert reward(Sample(task, "7"), play(task, look(1, CUP), RIGHT), 0.5) == Reward(1, None, 1)


def test_choices_that_would_be_one_free_answer_share_no_reward_and_no_vote(task):
    task = replace(task, choices=("3", "3.0"))
    ends = [play(task, Answer(letter)) for letter in "ABB"]
    assert [reward(Sample(task, "3"), end, 0).answer for end in ends] == [1, 0, 0]
    assert (vote(ends).answer, vote(ends).votes) == ("3.0", 2)


def test_a_short_text_answer(task):
    task = replace(task, choices=())
    assert [reward(Sample(task, "Red cup"), play(task, Answer(text)), 0).answer for text in ("red  cup.", "cup")] == [
        1,
        0,
    ]


@pytest.mark.parametrize(
    ("targets", "actions", "right"),
    [
        ((CUP_TRACK, HAND_TRACK), [look(2, HAND, CUP), Answer("1, 2")], 1),
        ((CUP_TRACK, HAND_TRACK), [look(2, HAND, CUP), Answer("2")], 0),
        ((CUP_TRACK, HAND_TRACK), [look(1, CUP), look(2, CUP), Answer("1, 2")], 0),
        ((CUP_TRACK,), [look(2, HAND, CUP), Answer("2")], 1),
        ((CUP_TRACK,), [look(2, HAND, CUP), Answer("1, 2")], 0),
        ((CUP_TRACK,), [look(2, WHOLE), Answer("1")], 0),
        ((CUP_TRACK,), [Answer("none")], 0),
        ((), [look(2, CUP), Answer("none")], 1),
        ((), [look(2, CUP), Answer("1")], 0),
    ],
)
def test_a_find_task_is_right_when_the_named_objects_are_the_targets(task, targets, actions, right):
    find = replace(task, choices=(), kind="find")
    assert reward(Sample(find, "", targets), play(find, *actions), 0.5).answer == right


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from([CUP, HAND, WHOLE])), min_size=1, max_size=2))
def test_repeating_a_glimpse_never_beats_a_perfect_chain(task, looks):
    glimpses = [look(frame, box) for frame, box in sorted(looks)]
    sample = Sample(task, "7", (CUP_TRACK, HAND_TRACK))
    assert 0 <= reward(sample, play(task, *glimpses, glimpses[-1], RIGHT), 0.5).evidence < 1


def test_the_vote(task):
    def candidate(action, logprob):
        return play(task).step(Turn(action, (0,), (logprob,)))

    a, b, also_b, broken = (
        candidate(*pair) for pair in [(Answer("A"), -0.1), (Answer("B"), -2), (Answer("5"), -1), (Malformed("x"), 0)]
    )
    winner = vote([a, b, also_b, broken, broken, broken])
    assert (winner.answer, winner.votes, winner.trajectory) == ("5", 2, also_b)
    assert vote([b, a]).answer == "3"
    assert vote([broken]).to_dict() == {
        "answer": None,
        "glimpses": [],
        "spans": [],
        "votes": 0,
        "fault": "x",
        "reply": "",
    }


def test_find_tasks_vote_by_overlap(task):
    find = replace(task, choices=(), kind="find")

    def finder(frame, *boxes):
        return play(find, look(frame, *boxes), Answer(", ".join("12"[: len(boxes)])))

    eight = [finder(1, Box(column / 8, 0, (column + 1) / 8, 1)) for column in range(8)]
    nothing = play(find, Answer("none"))
    assert vote(eight).votes == 1
    winner = vote([*eight[:3], finder(1, CUP), finder(1, Box(0, 0, 0.5, 0.45)), finder(2, CUP)])
    assert (winner.votes, winner.targets[0]["box"]) == (3, list(CUP))
    assert vote([finder(1, CUP), finder(1, CUP, CUP), finder(1, CUP, HAND), finder(1, HAND, CUP)]).votes == 2
    assert vote([*eight[:5], nothing, nothing]).to_dict()["answer"] == "none"
    moving = [finder(frame, Box(frame / 4, 0, (frame + 1) / 4, 1)) for frame in range(4)]
    assert vote([nothing, nothing, *moving]).targets
    other = play(find, replace(look(2, CUP), labels=("dog",)), Answer("1"))
    assert vote([finder(1, CUP), other]).votes == 1
