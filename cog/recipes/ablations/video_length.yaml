# Long videos against short ones, for --eval_samples that `glimpse prepare nextqa` wrote.
extends: qwen2.5-vl-7b
study:
  stages: [base, sft, grpo]
  groups: [long, short]
  cells: {model: {}}

demo:
  study:
    stages: [base, sft, grpo]
    cells:
      4 s: {world.scenes: 4, world.discs: 4, num_frames: 4}
      8 s: {world.scenes: 8, num_frames: 8}
