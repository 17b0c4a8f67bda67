"""The report, in headless Chromium."""

import json
import shutil

import pytest
from mock_teacher import completion
from PIL import Image
from playwright.sync_api import sync_playwright

from cog.report import album
from cog.report.filmstrip import frame_caption
from cog.system.journal import read_journal

HOSTILE = '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1"><!--'


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program:
        pytest.skip("no Chromium is on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Open a page offline. It may ask for nothing else, and raise no error."""
    context, problems = browser.new_context(offline=True), []

    def open_page(path):
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: request.url.startswith(("data:", path.as_uri())) or problems.append(request))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not problems


def test_a_run_shows_its_table_curves_episodes_and_trees(short_run, visit):
    page, metrics = visit(short_run / "report.html"), json.loads((short_run / "metrics.json").read_text())
    assert page.locator("#stages tr").nth(3).inner_text().split()[:2] == ["grpo", f"{metrics['grpo']['accuracy']:.1f}"]
    assert len(page.get_by_text("grpo: kl").locator("..").locator("polyline").get_attribute("points").split()) == 4
    assert page.locator("article").first.locator(".episode > p:first-child > b").all_inner_texts() == list(metrics)
    assert (
        page.evaluate("Promise.all([...document.images].map((image) => image.decode())).then((all) => all.length)") > 50
    )

    records = read_journal(short_run / metrics["grpo"]["predictions"])
    card = page.locator("article").first.locator(".episode").last
    boxes = [(look["frame"], box) for look in records[0]["glimpses"] for box in look["boxes"]]
    assert card.locator(".box.seen").count() == card.locator(".step img").count() == len(boxes)
    frame = card.locator(".frame").first  # the evidence is the left half of this one
    assert frame.locator(".true").bounding_box() == pytest.approx(frame.bounding_box() | {"width": 48}, abs=1)

    page.get_by_role("button", name="GRPO rollouts").click()
    assert page.locator("article").count() == 8 and page.locator(".episode").count() == 32
    page.get_by_role("button", name="Search").click()
    assert page.locator("article").count() == 10 and " N " in page.locator(".tree li").first.inner_text()


def test_filters_leave_the_rows_that_the_records_say(short_run, visit):
    page = visit(short_run / "report.html")
    page.get_by_role("button", name="GRPO rollouts").click()
    page.select_option("#among", "rollout 2")
    seconds = [
        e for path in sorted(short_run.glob("grpo/rollouts/*")) for e in json.loads(path.read_text())["episodes"][1::4]
    ]
    expected = {
        "wrong": sum(not episode["reward"]["answer"] for episode in seconds),
        "ungrounded": sum(episode["reward"]["evidence"] < 0.5 for episode in seconds),
        "malformed": sum("fault" in episode for episode in seconds),
    }
    assert expected["wrong"] > 0 and expected["malformed"] < len(seconds)
    for name, count in expected.items():
        page.check(f"[name={name}]")
        assert page.locator("article").count() == count
        page.uncheck(f"[name={name}]")
    page.fill("#words", "no such question")
    assert page.locator("#place").inner_text() == "none"


def test_what_users_and_models_wrote_stays_text(video, server, glimpse, visit, tmp_path):
    name = "<img src=x onerror=window.ran=1>.mp4"
    shutil.copy(video, tmp_path / name)
    (tmp_path / "s.jsonl").write_text(json.dumps({"video": name, "question": f"Q {HOSTILE}", "answer": "tea"}))
    server.reply = lambda request, _: completion(
        f"T {HOSTILE}\n" + ("Answer: tea" if len(request["messages"]) > 2 else "Look at frame 1: <b>cup [0,0,500,500]")
    )
    words = [*server.words, "--eval.mode", "glimpse", "--num_frames", 2]
    glimpse("eval", "--samples", tmp_path / "s.jsonl", *words, "--output_dir", tmp_path / "run")
    glimpse("ask", tmp_path / name, f"Q {HOSTILE}", *words, "--picture", tmp_path / "one.html")
    assert glimpse("report", tmp_path / "run")["episodes"] == 1
    for path in (tmp_path / "run/report.html", tmp_path / "one.html"):
        page = visit(path)
        text = page.locator("article").inner_text()
        assert all(part in text for part in (f"Q {HOSTILE}", f"T {HOSTILE}", name, "<b>cup"))
        assert page.evaluate("window.ran") is None and page.locator("img").count() == 3


def test_past_its_budget_a_page_keeps_every_episode_and_says_what_it_lacks(
    short_run, glimpse, visit, monkeypatch, tmp_path
):
    whole = glimpse("report", short_run, "--output", tmp_path / "whole.html")
    monkeypatch.setattr(album, "MAX_BYTES", 1)
    result = glimpse("report", short_run, "--output", tmp_path / "small.html")
    assert result["episodes"] == whole["episodes"] and 0 < result["pictures_left_out"] < whole["pictures"]
    assert f"{result['pictures_left_out']} pictures were left out" in visit(tmp_path / "small.html").inner_text(
        "#legend"
    )


def test_one_answer_as_an_image(video, server, glimpse, refusal, tmp_path):
    server.reply = lambda request, _: completion(
        "Answer: tea" if len(request["messages"]) > 2 else "Look at frame 1: cup [0,0,500,500]"
    )
    words = ["ask", video, "What?", *server.words, "--eval.mode", "glimpse", "--num_frames", 2, "--picture"]
    glimpse(*words, tmp_path / "one.png")
    colours = {colour for _, colour in Image.open(tmp_path / "one.png").getcolors(1 << 20)}
    assert (255, 212, 0) in colours and len(colours) > 100
    assert "must end in one of" in refusal(*words, tmp_path / "one.txt")
    assert "is not a run folder" in refusal("report", tmp_path)


@pytest.mark.parametrize(
    ("seconds", "room", "caption"),
    [
        (0.125, 30, "frame 12, 0.12 s"),
        (59.96, 30, "frame 12, 60 s"),
        (1040.2, 30, "frame 12, 1040 s"),
        (1040.2, 16, "frame 12, 1040 s"),
        (10400.2, 16, "12, 10400 s"),
        (10400.2, 9, "10400 s"),
    ],
)
def test_a_caption_gives_the_whole_time(seconds, room, caption):
    assert frame_caption(11, seconds, room) == caption
