"""Our token ids against the published chat templates and processors."""

from dataclasses import replace

import pytest
from helpers import RULES, look, patchy_frames, write_video
from oracle import Oracle

from cog.episode import conversation, grammar
from cog.episode.actions import Answer
from cog.episode.trajectory import Trajectory
from cog.errors import UserError
from cog.models.weights import load_model
from cog.video.boxes import Box
from cog.video.pictures import render

PATH = [look(1, Box(0.1, 0.2, 0.63, 0.9)), look(2, Box(0, 0, 1, 0.3), Box(0.5, 0.5, 1, 1)), Answer("B", "So.")]


def assert_matches_the_template(model, oracle, trajectory):
    def content(message):
        return [{"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in message]

    grid = model.renderer.grid(trajectory)
    cues = [conversation.prompt(trajectory, grid), *(conversation.observation(trajectory.after(n)) for n in (1, 2))]
    messages = []
    for cue, action in zip(cues, trajectory.actions, strict=True):
        messages += [{"role": "user", "content": content(cue)}]
        messages += [{"role": "assistant", "content": content([grammar.render(action, grid)])}]
    pictures = [part for cue in cues for part in cue if not isinstance(part, str)]
    images = dict(render({picture: model.backbone.shown_size(picture) for picture in pictures}))
    stock = oracle.processor(
        text=[oracle.processor.apply_chat_template(messages).removesuffix("\n")],
        images=[[images[picture] for picture in pictures]],
        **({"do_image_splitting": False} if oracle.config.model_type == "smolvlm" else {"do_resize": False}),
    )
    assert oracle.inputs(model, trajectory)[0]["input_ids"].tolist() == [list(stock["input_ids"][0])]


def test_an_episode_is_tokenised_as_the_stock_processor_would(base, runtime, task):
    model = load_model(base, runtime)
    assert_matches_the_template(model, Oracle(base), model.renderer.replay(Trajectory.start(task, RULES), PATH))


def test_the_same_holds_for_the_real_smolvlm2(runtime, task):
    name = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    model, rules = load_model(name, runtime), RULES.model_copy(update={"frame_size": 512, "crop_size": 512})
    assert_matches_the_template(model, Oracle(name), model.renderer.replay(Trajectory.start(task, rules), PATH))


def test_sft_trains_on_crops_of_the_boxes_that_its_tokens_spell(base, runtime, task):
    renderer = load_model(base, runtime).renderer
    path = renderer.replay(Trajectory.start(task, RULES), PATH)
    assert [renderer.read(path.after(n), list(turn.tokens)) for n, turn in enumerate(path.turns)] == list(path.actions)
    assert renderer.replay(path.after(0), path.actions) == path


def test_qwen_writes_boxes_in_pixels_of_the_resized_frame(tiny_models, runtime, task, tmp_path):
    wide = [frame[:90].repeat(8, 0).repeat(8, 1) for frame in patchy_frames(2)]
    task = replace(task, video=write_video(tmp_path / "720p.mp4", wide))
    renderer = load_model(tiny_models["qwen"], runtime).renderer
    start = Trajectory.start(task, RULES.model_copy(update={"frame_size": 484}))
    path = renderer.replay(start, [look(0, Box(0.25, 0.25, 0.5, 0.5))])
    assert renderer.grid(start) == (644, 364)
    assert "[161,91,322,182]" in renderer.tokenizer.decode(path.turns[0].tokens)
    assert conversation.observation(path)[1].corners == (320, 180, 640, 360)


def test_special_tokens_in_a_question_or_thought_stay_text(base, runtime, task):
    renderer = load_model(base, runtime).renderer

    def specials(text):
        path = renderer.replay(Trajectory.start(replace(task, question=text), RULES), [Answer("A", text[:40])])
        return [
            item for part in renderer.transcript(path) for item in part.items if item in renderer.special_ids.values()
        ]

    assert specials(" ".join(reversed(renderer.special_ids))) == specials("harmless")


def test_a_sample_that_does_not_fit_is_refused_with_both_numbers(tiny_models, runtime, task):
    renderer = load_model(tiny_models["smol"], runtime.model_copy(update={"max_tokens": 32})).renderer
    with pytest.raises(UserError, match=r"sample q1 needs 64 visual tokens .* the limit is 32"):
        renderer.observation_tokens(Trajectory.start(task, RULES.model_copy(update={"frame_size": 128})))
