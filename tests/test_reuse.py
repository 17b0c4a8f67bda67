"""Stored work is reused exactly when it is the same work."""

import json
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml
from helpers import adapter_weights, patchy_frames, write_video
from hypothesis import given
from hypothesis import strategies as st
from mock_teacher import completion, serve

from cog.config.keys import differences, flatten, key, nest
from cog.config.plugins import digest_plugin
from cog.config.settings import Recipe
from cog.datasets.holdout import choose_held_out
from cog.runs.split import Split


def teach(request, _):
    return completion("Look at frame 2: cup [0,0,500,500]" if len(request["messages"]) == 2 else "Answer: B")


def write_table(path, numbers):
    rows = [f"{number}.mp4,What is in cup {number}?,tea,milk,milk" for number in numbers]
    path.write_text("\n".join(["video,question,A,B,answer", *rows]))
    return path


@pytest.fixture
def table(tmp_path, monkeypatch, server):
    """Six questions without ids, each on a video of its own, and a seventh video."""
    monkeypatch.chdir(tmp_path)
    server.reply = teach
    server.words += ["--num_frames", 2, "--frame_size", 56, "--search.top_k", 1]
    for number in range(7):
        write_video(f"{number}.mp4", patchy_frames(2, number))
    return write_table(tmp_path / "questions.csv", range(6))


@pytest.mark.parametrize("folders", [("run", "run"), ("first", "second")])
def test_one_servers_replies_never_stand_for_anothers(table, server, glimpse, folders):
    words = ["eval", "--samples", table, *server.words, "--teacher.journal_dir", "journal", "--output_dir"]
    assert glimpse(*words, folders[0])["metrics"]["accuracy"] == 100
    with serve() as other:
        other.reply = lambda *_: completion("A")
        words += [folders[1], "--teacher.base_url", other.url]
        assert glimpse(*words)["metrics"]["accuracy"] == 0 and len(other.requests) == 6
        assert glimpse(*words, "--teacher.same_as", server.url)["metrics"]["accuracy"] == 100
        assert len(other.requests) == len(server.requests) == 6


def test_the_server_in_the_environment_counts_too(table, server, glimpse, monkeypatch):
    words = ["eval", "--samples", table, "--teacher.model", "some-model", "--output_dir", "run"]
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert glimpse(*words)["metrics"]["accuracy"] == 100
    with serve() as other:
        other.reply = lambda *_: completion("A")
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        assert glimpse(*words)["metrics"]["accuracy"] == 0


def test_a_search_is_not_continued_with_another_server(table, server, glimpse, refusal):
    words = ["search", "--samples", table, *server.words, "--output_dir", "run"]
    glimpse(*words)
    with serve() as other:
        assert f"teacher.server was {server.url}" in refusal(*words, "--teacher.base_url", other.url)


def test_the_options_of_one_evaluation_do_not_become_the_runs(table, server, glimpse):
    glimpse("search", "--samples", table, "--eval_samples", table, *server.words, "--output_dir", "run")
    recipe = Path("run/recipe.yaml").read_text()
    Path("ids").write_text("questions_2")
    assert glimpse("eval", "--output_dir", "run", "--ids", "ids", "--eval.mode", "cot")["count"] == 1
    assert glimpse("eval", "--output_dir", "run", "--eval_samples", write_table(Path("new.csv"), [6]))["count"] == 1
    assert glimpse("report", "run")["episodes"] == 6 + 1
    Path("ids").unlink()
    result = glimpse("eval", "--output_dir", "run")
    assert result["count"] == 6 and not result["by_stage"]["teacher"]["settings"]["think"]
    assert glimpse("search", "--output_dir", "run")["solved"] == 6 and Path("run/recipe.yaml").read_text() == recipe


@pytest.mark.parametrize("fate", ["replaced", "deleted"])
def test_a_video_that_changes_during_an_evaluation_fails_alone_and_leaves_no_prediction(table, server, glimpse, fate):
    original = Path("5.mp4").read_bytes()

    def meddle(*_):
        Path("5.mp4").unlink(missing_ok=True)
        if fate == "replaced":
            shutil.copy("6.mp4", "5.mp4")
        return completion("B")

    server.reply = meddle
    words = ["eval", "--samples", table, *server.words, "--teacher.concurrency", 1, "--output_dir", "run"]
    assert glimpse(*words)["metrics"]["failed"] == 1 and len(server.requests) == 5
    Path("5.mp4").write_bytes(original)
    server.reply = teach
    assert glimpse(*words)["metrics"]["accuracy"] == 100 and len(server.requests) == 6


@pytest.mark.parametrize("command", ["search", "eval"])
def test_renaming_adding_and_dropping_rows_pays_only_for_what_is_new(table, server, glimpse, command):
    def calls(name, numbers):
        server.requests.clear()
        result = glimpse(command, "--samples", write_table(Path(name), numbers), *server.words, "--output_dir", "run")
        return len(server.requests), result

    first, _ = calls("questions.csv", range(6))
    each = first // (5 if command == "search" else 6)
    paid, result = calls("renamed.csv", range(6))
    assert paid == 0
    if command == "eval":
        predictions = Path("run", result["by_stage"]["teacher"]["predictions"]).read_text().splitlines()
        assert [json.loads(line)["id"] for line in predictions] == [f"renamed_{number}" for number in range(1, 7)]
    assert calls("renamed.csv", [6, *range(6)])[0] == each
    held = {int(sample.task.video.stem) for sample in Split(Recipe(samples=table, output_dir="run"), True).held_out}
    assert calls("renamed.csv", [6, *held, *sorted({0, 1, 2, 3, 4, 5} - held, reverse=True)[1:]])[0] == 0


def test_a_changed_label_is_searched_again_from_the_stored_replies(table, server, glimpse):
    words = ["search", "--samples", table, "--eval_samples", table, *server.words, "--output_dir", "run"]
    assert glimpse(*words)["solved"] == 6
    table.write_text(table.read_text().replace("0?,tea,milk,milk", "0?,tea,milk,tea"))
    assert glimpse(*words)["solved"] == 5


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"\0" * path.stat().st_size)])
def test_lost_trees_are_made_again_at_no_cost(table, server, glimpse, damage):
    words = ["search", "--samples", table, *server.words, "--output_dir", "run"]
    result, trees = glimpse(*words), {path: path.read_bytes() for path in Path("run").glob("search/trees/*/*")}
    server.requests.clear()
    for path in list(trees)[:3]:
        damage(path)
    assert glimpse(*words) == result and not server.requests
    assert all(path.read_bytes() == tree for path, tree in trees.items())


def test_an_accepted_search_goes_on_under_a_larger_budget(table, server, glimpse):
    words = ["search", "--samples", table, *server.words, "--teacher.concurrency", 1, "--output_dir", "run"]
    assert glimpse(*words, "--search.accept_unfinished", "--teacher.budget_calls", 12)["left_out"] == 3
    assert glimpse("search", "--output_dir", "run", "--teacher.budget_calls", 100)["searched"] == 5


def test_a_copy_of_a_video_stays_on_its_side_and_no_video_ever_changes_sides(table, server, glimpse):
    def held_out(numbers):
        write_table(table, numbers)
        split = Split(Recipe(samples=table, holdout=0.3, output_dir="run"), training=True)
        return {sample.task.video.stem for sample in split.held_out}

    for number in range(7):
        shutil.copy(f"{number}.mp4", f"copy{number}.mp4")
    both = held_out([*range(7), *(f"copy{number}" for number in range(7))])
    held = held_out(range(7))
    assert len(held) == 2 and both == held | {f"copy{name}" for name in held}
    glimpse("search", "--samples", table, *server.words, "--holdout", 0.3, "--output_dir", "run")
    assert held_out([name for name in map(str, range(7)) if name != min(held)]) == {max(held)}


@given(st.sets(st.text(max_size=4), min_size=3), st.integers(1, 5), st.integers(0, 9))
def test_dropping_a_video_moves_at_most_one_other(videos, count, seed):
    before, after = (choose_held_out(some, count, seed) for some in (videos, videos - {min(videos)}))
    assert before - {min(videos)} <= after and len(after - before) <= (min(videos) in before)


def test_a_second_command_on_a_folder_is_refused_and_on_a_journal_waits(table, server, glimpse, refusal):
    asked, released = threading.Event(), threading.Event()
    server.reply = lambda *given: asked.set() or (released.wait(120) and teach(*given))
    words = ["eval", "--samples", table, *server.words, "--teacher.journal_dir", "journal", "--output_dir"]
    with subprocess.Popen([sys.executable, "-m", "cog", *map(str, words), "run"]) as first:
        assert asked.wait(120)
        assert "another command is writing to" in refusal(*words, "run")
        threading.Timer(0.5, released.set).start()
        assert glimpse(*words, "other")["count"] == 6
    assert first.returncode == 0 and len(server.requests) == 6
    assert glimpse("compare", "run", "other")["count"] == 6


def test_a_plugin_counts_by_its_code_and_the_code_beside_it_that_it_imports(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine").mkdir()
    sources = {"mine/__init__.py": "", "mine/rule.py": "import json\nfrom . import far\ndef f(): import near"}
    sources |= {"mine/far.py": "from farther import X", "near.py": "", "farther.py": "X = 1", "unused.py": ""}
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    digests = [digest_plugin("grpo.reward", "mine.rule:f")]
    for name in ("unused.py", "mine/rule.py", "mine/far.py", "near.py", "farther.py"):
        (tmp_path / name).write_text(f"{sources[name]}\nY = 2")
        digests.append(digest_plugin("grpo.reward", "mine.rule:f"))
    assert digests[0] == digests[1] and len(set(digests)) == 5


def test_an_edited_teacher_searches_again(table):
    def solved(answer):
        code = (Path(__file__).parent.parent / "examples/my_extensions.py").read_text()
        Path("teaching.py").write_text(code.replace('Answer("yes"', f'Answer("{answer}"'))
        words = f"search --samples {table} --teacher.plugin teaching:CentreTeacher --output_dir run --json"
        done = subprocess.run([sys.executable, "-Bm", "cog", *words.split()], capture_output=True, check=True)
        return json.loads(done.stdout)["solved"]

    assert (solved("tea"), solved("milk")) == (0, 5)


def test_a_setting_that_older_runs_lack_changes_no_key_and_refuses_no_run(table, server, glimpse, refusal):
    now = Recipe(alpha=0.1).model_dump(mode="json", include={"alpha", "search"})
    older = now | {"search": {name: value for name, value in now["search"].items() if name != "top_k"}}
    assert key(older, samples="a") == key(now, samples="a") != key(now, samples="b") and not differences(older, now)
    words = ["search", "--samples", table, *server.words, "--output_dir", "run"]
    result, path = glimpse(*words), Path("run/search/settings.json")
    stored = json.loads(path.read_text())
    del stored["search"]["exploration"]
    path.write_text(json.dumps(stored))
    assert glimpse(*words) == result
    assert "search.exploration was 1.0, now 2.0" in refusal(*words, "--search.exploration", 2)


@given(st.dictionaries(st.text("a. 5", min_size=1), st.just({"search": {"top_k": 1}}), min_size=1))
def test_a_cell_of_a_study_may_have_any_name(cells):
    assert nest(dict(flatten({"study": {"cells": cells}}))) == {"study": {"cells": cells}}


def test_other_weights_at_the_same_path_are_trained_again_and_nothing_is_lost(short_recipe, glimpse, refusal, tmp_path):
    from safetensors.torch import load_file, save_file

    base, run = shutil.copytree(short_recipe.parent / "base", tmp_path / "base"), tmp_path / "run"
    path, words = base / "model.safetensors", ["--config", short_recipe, "--model", base, "--output_dir", run]
    words += ["--trainer.max_steps", 1]

    def trained():
        glimpse("sft", *words)
        return (run / "sft/adapter/adapter_model.safetensors").read_bytes(), (
            run / "sft/result.json"
        ).stat().st_mtime_ns

    first, original = trained(), path.read_bytes()
    save_file({name: tensor * 1.01 for name, tensor in load_file(path).items()}, tmp_path / "other", {"format": "pt"})
    (tmp_path / "other").replace(path)
    assert "was not trained from the weights now in" in refusal("eval", "--output_dir", run)
    assert trained()[0] != first[0] and len(list(run.glob("replaced/sft-*/adapter"))) == 1
    path.write_bytes(original)
    assert trained() == first


def test_training_after_trees_are_lost_or_an_adapter_is_damaged_gives_the_same_weights(short_run, glimpse, tmp_path):
    run = shutil.copytree(short_run, tmp_path / "run")
    for path in list(run.glob("search/trees/*/*"))[:4]:
        path.unlink()
    with (run / "sft/adapter/adapter_model.safetensors").open("r+b") as file:
        file.seek(-64, os.SEEK_END)
        file.write(b"\1" * 64)
    glimpse("sft", "--output_dir", run)
    ours, expected = (adapter_weights(folder, "sft") for folder in (run, short_run))
    assert all(ours[name].allclose(tensor, atol=1e-6) for name, tensor in expected.items())


def test_one_cut_off_video_can_be_trained_without(short_recipe, glimpse, refusal, video, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(video.read_bytes()[:999])
    rows = [json.loads(line) for line in (short_recipe.parent / "train.jsonl").read_text().splitlines()[:3]]
    rows = [row | {"video": str(video if number else tmp_path / "cut.mp4")} for number, row in enumerate(rows)]
    (tmp_path / "s.jsonl").write_text("\n".join(map(json.dumps, rows)))
    words = ["--config", short_recipe, "--samples", tmp_path / "s.jsonl", "--trainer.max_steps", 1]
    assert "accept_unfinished" in refusal("sft", *words, "--output_dir", tmp_path / "run")
    assert glimpse("grpo", *words, "--output_dir", tmp_path / "run", "--search.accept_unfinished")["tried"] <= 2
    assert json.loads((tmp_path / "run/sft/result.json").read_text())["samples"] == 2


def test_a_run_from_a_merged_export_keeps_its_starting_row_first(short_run, short_recipe, glimpse, tmp_path):
    glimpse("export", short_run, "--merge", "--output_dir", tmp_path / "merged")
    words = ["--config", short_recipe, "--model", tmp_path / "merged", "--output_dir", tmp_path / "run"]
    result = glimpse("run", *words, "--trainer.max_steps", 1)
    assert list(result["by_stage"]) == ["base", "sft", "grpo"]
    assert result["metrics"]["accuracy"] == result["by_stage"]["grpo"]["accuracy"]
    assert (
        result["by_stage"]["base"]["evidence"]
        == yaml.safe_load((short_run / "metrics.json").read_text())["grpo"]["evidence"]
    )


def test_a_run_that_trained_on_every_video_cannot_later_hold_some_out(table, server, glimpse, refusal):
    glimpse("search", "--samples", table, "--eval_samples", table, *server.words, "--output_dir", "run")
    assert "trained on every video" in refusal("eval", "--output_dir", "run", "--eval_samples", "null")


def test_later_stages_do_not_need_the_variable_that_named_the_server(table, server, glimpse, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    result = glimpse("search", "--samples", table, "--teacher.model", "m", "--num_frames", 2, "--output_dir", "run")
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert glimpse("search", "--output_dir", "run") == result
