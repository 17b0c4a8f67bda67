"""What the search teaches, what it leaves out, and what it says of that."""

import json
import random
from dataclasses import replace

import pytest
from helpers import RULES, look
from hypothesis import given
from hypothesis import strategies as st
from mock_teacher import completion

from cog.cli import main
from cog.config.settings import Recipe
from cog.datasets.samples_file import write_samples
from cog.episode.actions import Answer, Glimpse, Turn, dump_action
from cog.episode.samples import Sample, Track
from cog.policies.scripted import GUESS, ScriptedTeacher
from cog.search.harvest import reharvest, search_sample
from cog.video.boxes import Box

CUP, HAND = Box(0, 0, 0.5, 0.5), Box(0.5, 0.5, 1, 1)
CUP_TRACK, HAND_TRACK = Track("cup", ((1, 2),), ((1, CUP),)), Track("hand", ((0, 3),), ((0, HAND),))
HIDDEN = Track("cup", ((1.3, 1.6),), ((1.3, CUP),))
RIGHT, WRONG = Answer("C"), Answer("A")
STRATEGIES = ["mcts", "sampling", "greedy", "random", "cot"]


def recipe(strategy="mcts", teacher="some-model", **rules):
    return Recipe(**RULES.model_dump() | rules, search={"strategy": strategy}, teacher={"model": teacher})


class Teacher:
    """After n turns, it draws from the nth list of actions, or from the last."""

    def __init__(self, *turns, seed=0):
        self.turns, self.rng = turns, random.Random(seed)

    def act(self, trajectories):
        last = len(self.turns) - 1
        return {row: Turn(self.rng.choice(self.turns[min(len(at.turns), last)])) for row, at in trajectories.items()}


def taught(harvest):
    return [end.actions for end, _ in harvest.paths]


def named(label, frame, box):
    return Glimpse(frame, (box,), (label,))


@pytest.mark.parametrize("strategy", ["mcts", "sampling", "greedy"])
@pytest.mark.parametrize("kind", ["question", "find"])
def test_a_blind_guess_is_not_taught_beside_a_look_and_unlabelled_is_not_grounded(task, strategy, kind):
    right = RIGHT if kind == "question" else Answer("none")
    sample = Sample(task, "7") if kind == "question" else Sample(replace(task, choices=(), kind=kind), "none")
    for seed in range(8):
        harvest = search_sample(sample, Teacher([right, look(1, CUP)], [right], seed=seed), recipe(strategy))
        assert taught(harvest) == [(look(1, CUP), right)] and not harvest.grounded


def test_a_blind_guess_is_not_taught_where_the_teacher_looked_and_was_wrong(task):
    harvest = search_sample(Sample(task, "7"), Teacher([RIGHT, RIGHT, look(1, CUP)], [WRONG]), recipe())
    assert taught(harvest) == [] and harvest.unearned


@pytest.mark.parametrize("strategy", ["mcts", "sampling"])
def test_a_teacher_that_only_answers_is_followed_where_it_knows_and_not_where_it_guesses(task, strategy):
    assert taught(search_sample(Sample(task, "7"), Teacher([RIGHT]), recipe(strategy))) == [(RIGHT,)]
    assert taught(search_sample(Sample(task, "7", (CUP_TRACK,)), Teacher([RIGHT]), recipe(strategy))) == []
    for seed in range(8):
        assert (
            taught(search_sample(Sample(task, "7"), Teacher([*map(Answer, "ABCD")], seed=seed), recipe(strategy))) == []
        )


def test_without_labels_the_one_right_answer_among_several_after_a_look_is_a_guess(task):
    class Dealing:
        def act(self, trajectories):
            return {row: Turn(Answer("ABC"[row]) if at.turns else look(1, CUP)) for row, at in trajectories.items()}

    assert taught(search_sample(Sample(task, "7"), Dealing(), recipe())) == []


@pytest.mark.parametrize(
    ("thought", "paths"),
    [
        (GUESS, 0),
        ("I'll just guess.", 0),
        ("My best guess is C.", 0),
        ("No need to guess.", 1),
        ("They guess a word.", 1),
    ],
)
def test_an_admitted_guess_is_not_taught(task, thought, paths):
    teacher = Teacher([look(1, CUP)], [Answer("C", thought)])
    assert len(search_sample(Sample(task, "7"), teacher, recipe()).paths) == paths


@pytest.mark.parametrize(
    ("first", "paths"),
    [
        (named("The Cup", 1, HAND), 0),
        (named("cup", 0, CUP), 0),
        (named("hand", 1, CUP), 0),
        (named("hand", 1, HAND), 1),
    ],
)
def test_a_box_under_another_objects_name_is_not_taught(task, first, paths):
    teacher = Teacher([first], [named("cup", 2, CUP)], [RIGHT])
    assert len(search_sample(Sample(task, "7", (CUP_TRACK,), (HAND_TRACK,)), teacher, recipe()).paths) == paths


@pytest.mark.parametrize("strategy", ["mcts", "sampling", "greedy", "random"])
def test_evidence_that_no_frame_shows_teaches_nothing_and_costs_little(task, strategy):
    sample = Sample(task, "7", (CUP_TRACK, HIDDEN))
    for teacher in (ScriptedTeacher(sample, 0, 0), Teacher([look(1, CUP)], [RIGHT])):
        harvest = search_sample(sample, teacher, recipe(strategy))
        assert (taught(harvest), harvest.grounded, harvest.unreachable) == ([], False, [(1.3, 1.6)])
        assert harvest.calls <= 8


@given(st.sampled_from(STRATEGIES[:3]), st.floats(0, 0.8), st.integers(0, 99), st.sampled_from(["cup", "object"]))
def test_the_scripted_teachers_planted_errors_are_never_taught(task, strategy, error_rate, seed, label):
    sample = Sample(task, "7", (replace(CUP_TRACK, label=label),), (replace(HAND_TRACK, label=label),))
    harvest = search_sample(sample, ScriptedTeacher(sample, error_rate, seed), recipe(strategy, "scripted"))
    assert harvest.paths or error_rate > 0.1
    for end, _ in harvest.paths:
        assert {(seen.frame, seen.box) for seen in end.sightings} <= {(1, CUP), (2, CUP)} and end.sightings
        assert end.actions[-1].thought != GUESS


@pytest.mark.parametrize("settings", [{"strategy": "cot"}, {"max_glimpses": 0}])
def test_where_no_look_is_allowed_the_plain_answer_is_taught(task, settings):
    sample, settings = Sample(task, "7", (HIDDEN,)), recipe(teacher="scripted", **settings)
    harvest = search_sample(sample, ScriptedTeacher(sample, 0, 0), settings)
    assert [path["actions"] for path in harvest.to_dict()["paths"]] == [[dump_action(Answer("7"))]]
    assert not harvest.grounded
    stored = record(node(Answer("3", GUESS)), node(Answer("7", GUESS)))
    assert reharvest(sample, stored, settings)["paths"] == harvest.to_dict()["paths"]
    absent = Sample(replace(task, choices=(), kind="find"), "none")
    assert taught(search_sample(absent, ScriptedTeacher(absent, 0, 0), settings)) == []


def node(action, *children):
    return {"action": action and dump_action(action), "prior": 1, "visits": 1, "value": 1, "children": list(children)}


def record(*children):
    stored = {"id": "q1", "paths": [], "grounded": True, "calls": 9, "rejected": {"refusal": 1}}
    return json.loads(json.dumps(stored | {"tree": node(None, *children)}))


def test_a_stored_tree_is_harvested_anew(task):
    good = named("cup", 2, CUP)
    planted = node(named("cup", 1, HAND), node(good, node(RIGHT)))
    stored = record(node(RIGHT), planted, node(named("cup", 3, CUP), node(Answer("C", GUESS))), node(good, node(RIGHT)))
    fresh = reharvest(Sample(task, "7", (CUP_TRACK,)), stored, recipe(teacher="scripted"))
    assert [path["actions"] for path in fresh["paths"]] == [[dump_action(good), dump_action(RIGHT)]]
    assert all(fresh[name] == stored[name] for name in ("id", "tree", "calls", "rejected", "grounded"))
    fresh = reharvest(Sample(task, "7", (HIDDEN,)), stored, recipe())
    assert (fresh["paths"], fresh["grounded"], fresh["shows_evidence"]) == ([], False, False)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_harvesting_a_fresh_tree_again_changes_nothing(task, strategy):
    sample, settings = Sample(task, "7", (CUP_TRACK,), (HAND_TRACK,)), recipe(strategy, "scripted")
    stored = search_sample(sample, ScriptedTeacher(sample, 0.3, 0), settings).to_dict()
    assert stored["paths"] and reharvest(sample, json.loads(json.dumps(stored)), settings)["paths"] == stored["paths"]


@pytest.fixture
def words(tmp_path):
    def write(*samples, teacher=("--teacher.model", "scripted")):
        write_samples(path := tmp_path / "s.jsonl", samples)
        files = ["--samples", path, "--eval_samples", path, "--output_dir", tmp_path / "run"]
        return ["search", *files, "--num_frames", 4, *teacher]

    return write


@pytest.fixture
def with_warnings(capsys):
    def run(*words):
        assert main([*map(str, words), "--json"]) == 0
        output = capsys.readouterr()
        return json.loads(output.out), output.err

    return run


@pytest.mark.parametrize(("strategy", "glimpses"), [("mcts", 1), ("random", 4)])
def test_the_result_gives_glimpses_and_names_evidence_out_of_reach(task, words, with_warnings, strategy, glimpses):
    samples = Sample(task, "7", (CUP_TRACK,)), Sample(replace(task, id="boxes", question="And?"), "7", (HIDDEN,))
    given = [*words(*samples), "--search.strategy", strategy]
    assert with_warnings(*given, "--dry_run")[0]["unseen_evidence"] == 1
    result, warnings = with_warnings(*given)
    assert [result[name] for name in ("solved", "grounded", "glimpses", "unseen_evidence")] == [1, 1, glimpses, 1]
    assert 'Sample "boxes": its evidence (1.3 to 1.6 s) falls between the 4 frames' in warnings


def test_a_teacher_that_only_answers_is_warned_of(task, words, server, with_warnings):
    server.reply = lambda *_: completion("Answer: C")
    samples = Sample(task, "7"), Sample(replace(task, id="q2", question="And?"), "7", (CUP_TRACK,))
    result, warnings = with_warnings(*words(*samples, teacher=server.words))
    assert [result[name] for name in ("solved", "grounded", "glimpses", "unearned")] == [1, 0, 0, 1]
    assert "learns to answer without looking" in warnings and "1 of 2 samples are not taught" in warnings


@pytest.mark.parametrize(
    ("evidence", "teacher", "cause"),
    [
        ((), ["--teacher.model", "scripted"], "q1 labels no evidence"),
        ((Track("event", ((70, 72),)),), ["--teacher.model", "scripted"], "(70 to 72 s) lies outside the video"),
        ((), ["--teacher.plugin", "no_such_module:Teacher"], "no_such_module"),
        ((), ["--teacher.model", "."], "cannot load the model"),
    ],
)
def test_a_dry_run_refuses_what_the_run_would(task, words, refusal, evidence, teacher, cause):
    given = words(Sample(task, "7", evidence), teacher=teacher)
    assert cause in refusal(*given, "--dry_run") and cause in refusal(*given)
