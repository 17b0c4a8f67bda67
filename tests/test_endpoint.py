"""The teacher through the real SDK, against a server on loopback."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import play
from PIL import Image

from cog.episode.actions import Malformed
from cog.policies.endpoint import Endpoint, EndpointTeacher
from cog.settings import Teacher

KEY = "sk-test-0123456789"


def completion(content, finish_reason="stop", refusal=None, logprobs=None):
    message = {"role": "assistant", "content": content, "refusal": refusal}
    return 200, {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}]}


def look_then_answer(request):
    return completion("Answer: C" if len(request["messages"]) > 2 else "There.\nLook at frame 2: cup [0,0,500,500]")


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append(request)
            status, body = server.reply(request)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.reply = [], look_then_answer
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def search(server, video, tmp_path):
    """The words of a search of one question."""
    cup, hand = (
        {"label": label, "boxes": [[1, *box]]} for label, box in [("cup", (0, 0, 0.5, 0.5)), ("hand", (0.5, 0, 1, 1))]
    )

    def words(name="run", answer="C", evidence=(cup,), distractors=(hand,)):
        samples = tmp_path / f"{name}.jsonl"
        record = {"id": "q", "video": str(video), "question": "What?", "choices": list("wxyz"), "answer": answer}
        samples.write_text(json.dumps(record | {"evidence": evidence, "distractors": distractors}))
        teacher = ["--teacher.model", "some-model", "--teacher.base_url", server.url, "--num_frames", 4]
        return ["search", "--samples", samples, "--eval_samples", samples, "--output_dir", tmp_path / name, *teacher]

    words.cup, words.hand = cup, hand
    return words


def test_a_search_harvests_the_teachers_path_and_pays_once(server, search, glimpse, tmp_path):
    result = glimpse(*search())
    assert (result["solved"], result["calls"], len(server.requests)) == (1, 6, 6)
    [tree] = [json.loads(path.read_text()) for path in (tmp_path / "run/search/trees").iterdir()]
    assert tree["teacher"] == "some-model" and tree["paths"][0]["reward"]["total"] == 1.5

    request = server.requests[-1]
    assert set(request) == {"model", "messages"}
    assert request["messages"][:2] == server.requests[0]["messages"]
    assert [part["type"] for part in request["messages"][1]["content"]].count("image_url") == 4
    crop = request["messages"][-1]["content"][1]["image_url"]["url"].partition(",")[2]
    assert Image.open(io.BytesIO(base64.b64decode(crop))).size == (434, 260)

    assert glimpse(*search()) == result and len(server.requests) == 6
    assert not any(KEY in path.read_text() for path in (tmp_path / "run").rglob("*") if path.is_file())


def test_the_teacher_is_told_neither_the_answer_nor_the_evidence(server, search, glimpse):
    def first_request(name, **labels):
        server.requests.clear()
        glimpse(*search(name, **labels))
        return server.requests[0]

    request = first_request("a")
    assert "[0,0,500,500] [500,0,1000,1000]" in json.dumps(request)
    assert request == first_request("b", answer="A", evidence=[search.hand], distractors=[search.cup])
    assert first_request("c", distractors=[]) == first_request("d", evidence=[], distractors=[])


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (completion(None, refusal="I cannot."), "refusal"),
        (completion("Answer: C", "content_filter"), "refusal"),
        (completion("Answer: C", "length"), "cut off at the token limit"),
        (completion(None), "no action"),
    ],
)
def test_an_unusable_reply_is_counted_and_never_harvested(server, search, glimpse, reply, reason):
    server.reply = lambda request: reply
    result = glimpse(*search())
    assert (result["solved"], result["rejected"]) == (0, {reason: 3})


def test_a_failure_gives_the_servers_reason_without_the_key_and_can_be_mended(server, search, refusal, glimpse):
    server.reply = lambda request: (401, {"error": {"message": f"Incorrect API key provided: {KEY}"}})
    line = refusal(*search())
    assert "Incorrect API key" in line and KEY not in line
    server.reply = look_then_answer
    assert glimpse(*search(), "--teacher.model", "another")["solved"] == 1


def test_request_fields_and_logprobs(server, task):
    server.reply = lambda request: completion("Answer: C", logprobs={"content": [{"token": "C", "logprob": -0.5}]})
    teacher = EndpointTeacher(Endpoint(Teacher(model="m", base_url=server.url, request={"logprobs": True})))
    turn = teacher.act({0: play(task)})[0]
    assert server.requests[0]["logprobs"] is True
    assert turn.logprobs == (-0.5,) and not isinstance(turn.action, Malformed)


def test_a_key_in_the_address_is_refused_unquoted(refusal):
    assert KEY not in refusal("search", "--teacher.base_url", f"http://user:{KEY}@127.0.0.1/v1", "--print_config")
