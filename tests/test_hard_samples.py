"""Which samples GRPO trains on, and that it trains on them all."""

import json
import logging
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import RULES
from hypothesis import given
from hypothesis import strategies as st

from cog.config.recipes import load_recipe, vary
from cog.config.settings import Recipe
from cog.episode.rewards import Reward
from cog.episode.samples import Sample
from cog.errors import UserError
from cog.models.weights import load_model
from cog.runs.split import read_checked
from cog.runs.study import cells
from cog.system.files import read_record, write_record
from cog.training import arguments
from cog.training.arguments import trainer_config
from cog.training.hard_samples import samples_drawn, select_hard, steps_to_draw
from cog.training.stages import grpo_reward

OUTCOMES = {
    "mixed": [(1, 1), (0, 0), (1, 1), (1, 1)],
    "nearer": [(0, 0), (0, 0.2), (0, 0), (0, 0)],
    "solved": [(1, 1), (1, 1.5), (1, 1), (1, 1)],
    "hopeless": [(0, 0.1)] * 4,
}
"""Each attempt's answer reward and total."""


@pytest.fixture
def select(task, tmp_path):
    """Choose among samples whose attempts end as their questions say. An attempt is its own number."""

    class Numbering:
        def sample(self, starts, n, *_):
            return [range(n)] * len(starts)

    def reward(sample, attempt):
        answer, total = OUTCOMES[sample.answer][attempt]
        return Reward(answer, None, total)

    def choose(kinds, recipe=None, folder="grpo", **grpo):
        samples = [Sample(replace(task, id=str(n), question=f"{kind} {n}"), kind) for n, kind in enumerate(kinds)]
        recipe = recipe or Recipe(grpo={"hard_share": 1} | grpo)
        return select_hard(Numbering(), samples, recipe, trainer_config("grpo", recipe, tmp_path / folder), reward)

    return choose


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("cog"), "propagate", True)
    return caplog


def test_only_samples_with_a_wrong_attempt_and_unequal_rewards_are_chosen(select, warnings):
    hard, tried = select([*OUTCOMES] * 3)
    assert sorted(sample.answer for sample in hard) == ["mixed"] * 3 + ["nearer"] * 3 and tried == 12
    assert "3 are always right and 3 are failed with equal rewards, so GRPO takes only 6, not 12" in warnings.text


@pytest.mark.parametrize(("kind", "reason"), [("solved", "always right"), ("hopeless", "failed with equal rewards")])
def test_with_nothing_to_learn_the_true_reason_is_given(select, warnings, kind, reason):
    assert select([kind] * 5) == ([], 5)
    assert f"5 samples, 5 are {reason}, so GRPO has nothing to learn from" in warnings.text


@pytest.mark.parametrize("only_hard", [True, False])
def test_no_more_are_chosen_than_the_steps_draw(select, warnings, only_hard):
    hard, _ = select(["mixed"] * 40, hard_share=0.5, only_hard=only_hard, trainer={"max_steps": 2})
    assert len(hard) == 16 and "16 of 40 samples (40%)" in warnings.text and "max_steps 3" in warnings.text


def test_the_stored_choice_is_used_as_it_is(select, tmp_path):
    hard, _ = select(["mixed"] * 6)
    assert read_record(tmp_path / "grpo/hard.json")["samples"] == [sample.key for sample in hard]
    write_record(tmp_path / "grpo/hard.json", {"samples": [hard[4].key, hard[1].key]})
    assert select(["mixed"] * 6, hard_share=0.01) == ([hard[4], hard[1]], None)
    with pytest.raises(UserError, match=r"2 samples in .*hard.json are no longer trained on"):
        select(["nearer"] * 6)


def test_each_share_of_the_ablation_gets_its_own_data(select, monkeypatch):
    monkeypatch.setitem(arguments.DEFAULTS["grpo"], "max_steps", 1)
    study = load_recipe("ablations/rl_share", {})
    assert study.grpo.trainer["max_steps"] is None
    recipes = [vary(study, changes) for name, changes in cells(study) if name != "0%"]
    sizes = [len(select(["mixed"] * 100, recipe, str(n))[0]) for n, recipe in enumerate(recipes)]
    assert sizes == [5, 10, 15, 20, 25]


@given(st.integers(1, 200), st.integers(1, 9), st.integers(1, 4), st.integers(1, 3))
def test_a_pass_draws_every_sample(count, batch, per_generation, iterations):
    config = SimpleNamespace(questions_per_batch=batch, steps_per_generation=per_generation, num_iterations=iterations)
    assert count <= samples_drawn(steps_to_draw(count, config), config) < count + batch * per_generation


def test_the_choice_does_not_depend_on_ids_or_the_order_of_rows(tiny_models, half_learnt, runtime, task, tmp_path):
    model = load_model(half_learnt(tiny_models["qwen"]), runtime)
    recipe = Recipe(**RULES.model_dump(), grpo={"hard_share": 0.25})
    samples = [Sample(replace(task, id=str(n), repeat=n), "7") for n in range(12)]
    renamed = [replace(sample, task=replace(sample.task, id=f"x{sample.task.id}")) for sample in reversed(samples)]
    first, second = (
        select_hard(model, each, recipe, trainer_config("grpo", recipe, tmp_path / name), grpo_reward(recipe))[0]
        for name, each in {"first": samples, "second": renamed}.items()
    )
    assert len(first) == 3 and [sample.key for sample in first] == [sample.key for sample in second]


@pytest.mark.parametrize("steps", ["null", 1])
def test_every_chosen_sample_is_trained_on(short_run, glimpse, tmp_path, monkeypatch, steps):
    monkeypatch.setitem(arguments.DEFAULTS["grpo"], "max_steps", 1)
    run = shutil.copytree(short_run, tmp_path / "run", ignore=shutil.ignore_patterns("grpo"))
    words = ["--grpo.trainer.max_steps", steps, "--grpo.trainer.questions_per_batch", 2]
    result = glimpse("grpo", "--output_dir", run, *words)
    drawn = {each["task"] for path in run.glob("grpo/rollouts/*") for each in json.loads(path.read_text())["episodes"]}
    tasks = {sample.key: sample.task.key for sample in read_checked(short_run.parent / "train.jsonl", None)}
    assert drawn == {tasks[key] for key in read_record(run / "grpo/hard.json")["samples"]}
    assert len(drawn) == 2 if steps == 1 else len(drawn) > 2
    assert result["hard"] == len(drawn) and result["share_used"] == 10 * len(drawn)
