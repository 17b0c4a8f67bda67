# The weight of the evidence reward in GRPO. All cells share one search and one SFT.
extends: qwen2.5-vl-7b
study:
  grid: {grpo.alpha: [0, 0.25, 0.5, 0.75, 1]}

demo:
  study:
    grid: {grpo.alpha: [0, 0.5]}
