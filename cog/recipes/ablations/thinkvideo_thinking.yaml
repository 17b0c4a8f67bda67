# The selector with its chain of thought, without it, and replaced by chance. Add --segment.online for the online form.
extends: thinkvideo
segment: {dataset: reason_vos}
study:
  cells:
    chain of thought: {}
    no chain of thought: {segment.think: false}
    no thinking: {segment.selector: random}

demo:  # give --model RUN/export from `glimpse demo`
  model: null
  extends: demo
  world: {train_videos: 1, test_videos: 8}
  segment: {dataset: world}
  study:
    cells:
      selector: {}
      no thinking: {segment.selector: random}
