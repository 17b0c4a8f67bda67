"""What servers that stand in for OpenAI really do, and what they may be sent."""

import json
from pathlib import Path

import pytest
from helpers import KEY
from mock_teacher import _Handler, completion

from cog.config.recipes import load_recipe, shipped_recipes
from cog.config.settings import Teacher
from cog.evaluation.sanity import doubts
from cog.models.endpoint.client import _key_for


def teach(request, _):
    return completion("So.\nLook at frame 2: cup [0,0,500,500]" if len(request["messages"]) == 2 else "Answer: B")


@pytest.fixture
def words(video, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.reply = teach
    rows = [f"{video},What is in cup {number}?,tea,milk,{'B' if number else 'A'}" for number in (1, 2, 3, 0, 0, 0)]
    Path("s.csv").write_text("\n".join(["video,question,A,B,answer", *rows]))
    files = ["--samples", "s.csv", "--eval_samples", "s.csv", "--output_dir", "run"]
    return [*files, *server.words, "--num_frames", 2, "--frame_size", 56, "--teacher.concurrency", 1]


@pytest.mark.parametrize("way", ["unasked", "named", "environment"])
def test_the_key_goes_only_where_it_is_meant_to(words, server, glimpse, monkeypatch, way):
    seen, serve = [], _Handler.do_POST
    monkeypatch.setattr(_Handler, "do_POST", lambda handler: seen.append(str(handler.headers)) or serve(handler))
    monkeypatch.setenv("OPENAI_ORG_ID", "org-mine")
    if way == "environment":
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    glimpse("eval", *words, *(["--teacher.api_key_env", "OPENAI_API_KEY"] if way == "named" else []))
    assert {KEY in headers for headers in seen} == {way != "unasked"}
    assert {"org-mine" in headers for headers in seen} == {way == "environment"}


@pytest.mark.parametrize(
    ("address", "is_sent"),
    [
        (None, True),
        ("https://api.openai.com/v1/", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.org/v1", False),
        ("https://example.org/api.openai.com", False),
    ],
)
def test_which_addresses_are_openais(monkeypatch, address, is_sent):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert _key_for(Teacher(base_url=address)) == (KEY if is_sent else "")


def test_a_server_that_wants_a_key_is_answered_with_the_setting(words, server, refusal):
    server.reply = lambda *_: (401, {"error": {"message": "Who are you?"}})
    assert "--teacher.api_key_env" in refusal("eval", *words)


@pytest.mark.parametrize(
    ("command", "temperature"),
    [
        ("search", 1),
        ("search --teacher.temperature 0.5", 0.5),
        ("search --teacher.request.temperature 0.2", 0.2),
        ("search --teacher.request.temperature null", "none"),
        ("eval", 0),
        ("eval --eval.mode cot --eval.best_of 2", 0.7),
    ],
)
def test_a_search_samples_and_a_greedy_answer_does_not(words, server, glimpse, command, temperature):
    glimpse(*command.split(), *words)
    assert {request.get("temperature", "none") for request in server.requests} == {temperature}


def test_a_model_that_takes_no_temperature_is_asked_without(words, server, glimpse):
    error = {"error": {"message": "Unsupported value.", "param": "temperature", "code": "unsupported_value"}}
    server.reply = lambda request, rng: (400, error) if "temperature" in request else teach(request, rng)
    assert glimpse("eval", *words)["metrics"]["accuracy"] == 50 and len(server.requests) == 7


def test_a_blocked_reply_without_a_message_is_a_refusal_and_is_sent_once(words, server, glimpse):
    server.reply = lambda *_: (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT", "index": 0}]})
    assert glimpse("search", *words)["refusals"] == len(server.requests) == 18


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 900}])
def test_tokens_that_a_server_leaves_out_still_spend_the_budget(words, server, glimpse, usage):
    server.reply = lambda *given: (200, teach(*given)[1] | {"usage": usage})
    assert glimpse("search", *words, "--teacher.budget_tokens", 2000)["unfinished"] and len(server.requests) <= 3


def test_a_spell_of_rejections_is_not_stored(words, server, glimpse):
    rejection = (400, {"error": {"message": "Flagged.", "code": "invalid_prompt"}})
    server.reply = lambda request, rng: rejection if "cup 2" in json.dumps(request) else teach(request, rng)
    result = glimpse("search", *words, "--teacher.retries", 1)
    assert (result["failed"], result["refusals"], result["solved"]) == (1, 0, 2)
    server.reply = teach
    assert glimpse("search", *words)["solved"] == 3


def test_half_a_surrogate_pair_does_not_stop_a_search(words, server, glimpse):
    server.reply = lambda *given: completion("\ud83d " + teach(*given)[1]["choices"][0]["message"]["content"])
    assert glimpse("search", *words)["solved"] == 3 and glimpse("report", "run")["episodes"] == 3


def test_one_answer_to_everything_is_pointed_out(words, server, glimpse):
    assert glimpse("eval", *words)["warnings"] == ["teacher gives one answer, 'B', to 6 of 6 samples"]


@pytest.mark.parametrize("path", shipped_recipes(), ids=lambda path: path.stem)
def test_no_shipped_recipe_names_a_teacher_whose_end_is_announced(path):
    from openai.types.shared import chat_model

    retired = Path(chat_model.__file__).read_text().partition("Deprecated values")[2]
    assert '"gpt-4o"' in retired and f'"{load_recipe(path, {}).teacher.model}"' not in retired


def test_a_model_that_ends_below_its_base_is_pointed_out():
    def warnings(*accuracies):
        return list(
            doubts({name: {"accuracy": each} for name, each in zip(("base", "sft", "grpo"), accuracies, strict=True)})
        )

    assert warnings(90, 10, 40) == ["training made the model worse: grpo ends at 40.0, below its base at 90.0"]
    assert warnings(40, 10, 40) == []
