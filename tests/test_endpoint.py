"""The teacher through the real SDK, against a server on loopback."""

import base64
import io
import json
import random
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from functools import partial

import numpy as np
import pytest
from helpers import KEY, look, play
from hypothesis import given
from hypothesis import strategies as st
from mock_teacher import completion, serve, wander
from PIL import Image

from cog.episode.actions import Malformed
from cog.episode.dialogue import Reply
from cog.policies.endpoint import EndpointTeacher
from cog.system.journal import read_journal
from cog.video.boxes import Box

CUP, HAND = {"label": "cup", "boxes": [[1, 0, 0, 0.5, 0.5]]}, {"label": "hand", "boxes": [[1, 0.5, 0, 1, 1]]}


def look_then_answer(request, _):
    return completion(
        "Answer: C" if len(request["messages"]) > 2 else "The cup (#1) is there.\nLook at frame 2: cup #1"
    )


def fault(status, code=None, message="Something is wrong.", *headers):
    return status, {"error": {"message": message, "code": code}}, *headers


def in_turn(*first, then=look_then_answer):
    """Give some replies, one each, and then go on as usual."""
    waiting = list(first)
    return lambda request, rng: waiting.pop(0) if waiting else then(request, rng)


def trees(run):
    return {path.name: json.loads(path.read_text()) for path in run.glob("search/trees/*/*")}


def replies(run):
    return [record for path in run.glob("replies/*/*") for record in read_journal(path) if "usage" in record]


def pictures(message):
    urls = [part["image_url"]["url"] for part in message["content"] if part["type"] == "image_url"]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


@pytest.fixture
def search(server, video, tmp_path):
    """The words of a search. With `look_then_answer`, each question takes 6 calls."""
    server.reply = look_then_answer

    def words(name="run", count=1, answer="C", evidence=(CUP,), distractors=(HAND,)):
        samples, labels = (
            tmp_path / f"{name}.jsonl",
            {"answer": answer, "evidence": evidence, "distractors": distractors},
        )
        lines = [
            {"id": f"q{n}", "video": str(video), "question": f"What {n}?", "choices": list("wxyz")}
            for n in range(count)
        ]
        samples.write_text("\n".join(json.dumps(line | labels) for line in lines))
        files = ["--samples", samples, "--eval_samples", samples, "--output_dir", tmp_path / name]
        return ["search", *files, *server.words, "--num_frames", 4, "--frame_size", 112, "--search.top_k", 1]

    return words


def test_a_search_harvests_the_teachers_path_and_pays_once(server, search, glimpse, tmp_path):
    result = glimpse(*search())
    assert (result["solved_share"], result["calls"], len(server.requests)) == (100, 6, 6)
    assert (result["prompt_tokens"], result["cached_tokens"], result["completion_tokens"]) == (600, 384, 60)
    [tree] = trees(tmp_path / "run").values()
    assert (tree["format"], tree["teacher"], tree["paths"][0]["reward"]["total"]) == (2, "some-model", 1.5)
    assert tree["paths"][0]["actions"][0]["thought"] == "The cup is there."

    request = server.requests[-1]
    assert set(request) == {"model", "messages", "temperature"}
    assert request["messages"][:2] == server.requests[0]["messages"]
    assert request["messages"][2]["content"].endswith("Look at frame 2: cup #1")
    assert len(pictures(request["messages"][1])) == 4 and pictures(request["messages"][-1])[0].size == (434, 260)

    assert glimpse(*search()) == result and len(server.requests) == 6
    other = glimpse(*search("other"), "--alpha", 0.3, "--teacher.journal_dir", tmp_path / "run/replies")
    assert other == result and len(server.requests) == 6
    assert not any(KEY in path.read_text() for path in (tmp_path / "run").rglob("*") if path.is_file())


def test_no_request_holds_the_answer_or_marks_the_evidence(server, search, glimpse):
    """Whatever the labels, the same path is asked about in the same bytes."""

    def requests(name, **labels):
        server.requests.clear()
        glimpse(*search(name, **labels))
        return {json.dumps(request) for request in server.requests}

    marked = requests("a")
    assert len(marked) == 2 and marked == requests("b", answer="A", evidence=[HAND], distractors=[CUP])
    plain = requests("c", distractors=[])
    assert plain == requests("d", answer="A", evidence=[], distractors=[])
    with_marks, without = (pictures(json.loads(min(sent, key=len))["messages"][1]) for sent in (marked, plain))
    assert [not np.array_equal(*pair) for pair in zip(with_marks, without, strict=True)] == [False, True, False, False]


@pytest.mark.parametrize(
    ("reply", "counter", "reason"),
    [
        (completion(None, refusal="I cannot."), "refusals", "refusal"),
        (completion("Answer: C", "content_filter"), "refusals", "refusal"),
        (completion("I'm sorry, I can't help with identifying people."), "refusals", "refusal"),
        (fault(400, "content_policy_violation"), "refusals", "refusal"),
        (completion("Answer: C", "length"), "cut_off", "cut off at the token limit"),
        (completion(None), "malformed", "no action"),
        (completion("Look at frame 9: cup [0,0,500,500]"), "malformed", "no such frame"),
        (completion("Look at frame 2: cup [500,500,100,100]"), "malformed", "empty box"),
        (completion("Look at frame 2: cup [0,0,500]"), "malformed", "unreadable box"),
        (completion("Look at frame 2: cup #3"), "malformed", "no such mark"),
    ],
)
def test_an_unusable_reply_is_counted_and_never_resent_or_harvested(
    server, search, glimpse, tmp_path, reply, counter, reason
):
    server.reply = lambda *_: reply
    result = glimpse(*search())
    assert (result["solved"], result[counter], result["rejected"], len(server.requests)) == (0, 3, {reason: 3}, 3)
    assert [tree["tree"]["children"] for tree in trees(tmp_path / "run").values()] == [[]]


def test_a_bare_choice_is_an_answer(server, search, glimpse):
    server.reply = in_turn(completion(" C"), completion("y."), completion("C is a letter"))
    result = glimpse(*search(evidence=[], distractors=[]))
    assert (result["solved"], result["rejected"]["no action"]) == (1, 1)


def test_a_rate_limit_is_waited_out(server, search, glimpse):
    times, replies = [], in_turn(fault(429, "rate_limit_exceeded", "Slow down.", ("Retry-After", "1")))
    server.reply = lambda *given: times.append(time.monotonic()) or replies(*given)
    assert glimpse(*search(), "--search.candidates", 1)["solved"] == 1
    assert len(times) == 3 and times[1] - times[0] >= 1 and server.requests[0] == server.requests[1]


@pytest.mark.parametrize("passing", [None, fault(500), fault(503), (200, b"<html>"), (200, {"choices": []}), "slow"])
def test_a_passing_fault_changes_nothing(server, search, glimpse, passing):
    expected = glimpse(*search("clean"))
    if passing == "slow":
        waits = [2.0]
        server.latency = lambda: waits.pop() if waits else 0
    else:
        server.reply = in_turn(passing)
    assert glimpse(*search(), "--teacher.timeout", 1) == expected and len(server.requests) == 13


@pytest.mark.parametrize(
    ("doom", "said", "requests"),
    [
        (fault(429, "insufficient_quota", "You exceeded your quota."), "exceeded your quota", 1),
        (fault(401, "invalid_api_key", f"Incorrect API key: {KEY}"), "Incorrect API key: [key]", 1),
        (fault(404, "model_not_found", "The model has been deprecated."), "some-model may be retired", 1),
        (fault(400, "unsupported_parameter", "'n' is not supported."), "'n' is not supported", 1),
        (fault(400, None, "At most 2 images."), "At most 2 images", 6),
        (None, "Connection error", 3),
    ],
)
def test_a_fault_that_dooms_every_request_stops_the_run_at_once(server, search, refusal, glimpse, doom, said, requests):
    server.reply = lambda *_: doom
    line = refusal(*search(count=50), "--teacher.api_key_env", "OPENAI_API_KEY")
    assert said in line and KEY not in line and len(server.requests) <= requests
    server.reply = look_then_answer
    assert glimpse(*search(count=50), "--teacher.model", "another")["solved"] == 50


def test_a_quota_that_runs_out_midway_loses_no_reply(server, search, refusal, glimpse, tmp_path):
    left = iter(range(20))
    server.reply = lambda *given: (
        fault(429, "insufficient_quota") if next(left, None) is None else look_then_answer(*given)
    )
    refusal(*search(count=8))
    assert len(replies(tmp_path / "run")) == 20
    server.reply = look_then_answer
    server.requests.clear()
    assert glimpse(*search(count=8))["calls"] == 48 and len(server.requests) == 28


def test_one_request_that_always_fails_costs_only_its_sample(server, search, glimpse, refusal, tiny_models):
    def reply(request, rng):
        return fault(400, None, "Bad image.") if "What 3?" in json.dumps(request) else look_then_answer(request, rng)

    server.reply, words = reply, search(count=6)
    result = glimpse(*words)
    assert (result["solved"], result["failed"], result["unfinished"]) == (5, 1, 1)
    assert "1 of 6 samples are not searched" in refusal("sft", *words[1:], "--model", tiny_models["qwen"])
    assert glimpse(*words, "--search.accept_unfinished")["left_out"] == 1


@pytest.mark.parametrize(("name", "budget"), [("calls", 15), ("tokens", 15 * 110)])
def test_a_budget_stops_the_run_and_holds_across_restarts(server, search, glimpse, name, budget):
    words = [*search(count=5), "--teacher.concurrency", 1]
    for _ in range(2):
        result = glimpse(*words, f"--teacher.budget_{name}", budget)
        assert (result["searched"], result["unfinished"], result["calls"], len(server.requests)) == (2, 3, 15, 15)
    assert glimpse(*words, f"--teacher.budget_{name}", "null")["solved"] == 5 and len(server.requests) == 30


def test_a_dry_run_bounds_the_calls_and_makes_none(server, search, glimpse, monkeypatch, tmp_path):
    monkeypatch.delenv("OPENAI_API_KEY")
    estimate = glimpse(*search(count=5), "--dry_run")
    assert (estimate["to_search"], estimate["calls"]) == (5, 200) and estimate["prompt_tokens"] > 200 * 4 * 255
    assert not server.requests and not (tmp_path / "run").exists()
    glimpse(*search(count=5))
    assert glimpse(*search(count=5), "--dry_run")["calls"] == 0


def test_results_depend_neither_on_the_limit_nor_on_the_order_of_replies(server, search, glimpse, tmp_path):
    server.reply = wander
    glimpse(*search("alone", 10), "--teacher.concurrency", 1)
    assert server.most_open == 1
    server.seen.clear()
    # Slow until the limit has been reached, so that a busy machine reaches it too.
    server.latency = lambda: random.uniform(0, 0.05) + (0.3 if server.most_open < 7 else 0)
    result = glimpse(*search("together", 10), "--teacher.concurrency", 7)
    assert server.most_open == 7 and 60 < result["calls"] <= 400
    assert trees(tmp_path / "together") == trees(tmp_path / "alone")


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT])
def test_killed_and_restarted_it_repeats_no_finished_call(server, search, glimpse, tmp_path, death):
    def by_request(request, _):
        return wander(request, random.Random(json.dumps(request)))

    server.reply = by_request
    calls = glimpse(*search("whole", 10))["calls"]
    server.requests.clear()
    midway = threading.Event()
    server.reply = lambda *given: (len(server.requests) > calls // 2 and midway.set()) or by_request(*given)
    server.latency = lambda: 0.05
    words = [*search(count=10), "--teacher.concurrency", 4]
    # A shell's background job ignores SIGINT, and so would its child.
    heed = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, "-m", "cog", *map(str, words)], preexec_fn=heed) as process:
        assert midway.wait(60)
        process.send_signal(death)
    kept = len(replies(tmp_path / "run"))
    assert len(server.requests) - (4 if death == signal.SIGKILL else 0) <= kept < calls
    time.sleep(0.1)  # for the server to take in what was on its way
    server.requests.clear()
    glimpse(*words)
    assert len(server.requests) == calls - kept and trees(tmp_path / "run") == trees(tmp_path / "whole")


def test_request_fields_are_sent_and_logprobs_become_priors(server, search, glimpse, tmp_path):
    def answer(letter, probability):
        return completion(
            f"Answer: {letter}", logprobs={"content": [{"token": letter, "logprob": np.log(probability)}]}
        )

    server.reply = in_turn(answer("C", 0.6), answer("A", 0.2), answer("A", 0.2))
    words = ["--teacher.request.logprobs", "true", "--max_glimpses", 0, "--search.rollouts", 1]
    glimpse(*search(evidence=[], distractors=[]), *words)
    [tree] = trees(tmp_path / "run").values()
    priors = {child["action"]["text"]: child["prior"] for child in tree["tree"]["children"]}
    assert server.requests[0]["logprobs"] is True and priors == pytest.approx(
        {"C": (1 / 3 + 0.6) / 2, "A": (2 / 3 + 0.4) / 2}
    )


def test_no_key_a_closed_port_and_a_key_in_the_address_are_each_one_line(search, refusal, monkeypatch):
    with serve() as closed:
        pass
    assert "Connection error" in refusal(*search(), "--teacher.base_url", closed.url)
    assert KEY not in refusal("search", "--teacher.base_url", f"http://user:{KEY}@127.0.0.1/v1", "--print_config")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "needs a key in OPENAI_API_KEY" in refusal(*search(), "--teacher.base_url", "null")


@given(
    st.lists(
        st.sampled_from(["Look at frame ", "2", "99", ":", " ", "#", "#1", "[", "]", "0,0,9,9", ";", "Answer:", "C"])
    )
)
def test_no_reply_crashes_the_teacher_and_marks_read_back(task, words):
    class Fixed:
        def ask(self, dialogues):
            return [Reply(self.text)]

    box, model = Box(0.1, 0.2, 0.3, 0.4), Fixed()
    teacher = EndpointTeacher(model, [[], [box]])
    model.text = "".join(words)
    end = play(task).step(teacher.act({0: play(task)})[0])
    assert isinstance(end.actions[0], Malformed) or end.glimpses or end.answer
    model.text = teacher.dialogue(play(task, look(1, box)))[2][1][0]
    assert model.text.endswith("#1") and teacher.act({0: play(task)})[0].action == look(1, box)


def test_memory_is_flat_in_the_number_of_samples(search, glimpse):
    def peak(count):
        track = CUP | {"boxes": [[step / 10, 0, 0, 0.5, 0.5] for step in range(30)]}
        words = [*search(f"run{count}", count, evidence=[track]), "--teacher.model", "scripted"]
        tracemalloc.start()
        assert glimpse(*words)["solved"] == count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)  # imports
    assert peak(500) - peak(100) < 400 * 1000  # a sample that was held would take 8,000 bytes
