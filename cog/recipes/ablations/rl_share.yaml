# The share of the training set that GRPO may take as hard samples. The first row is SFT alone.
# A fixed number of steps would cap the larger shares. So each gets 500 steps, or one pass if that takes more.
extends: qwen2.5-vl-7b
grpo:
  trainer: {max_steps: null}
study:
  cells:
    0%: {study.stages: [sft]}
    5%: {grpo.hard_share: 0.05}
    10%: {grpo.hard_share: 0.1}
    15%: {grpo.hard_share: 0.15}
    20%: {grpo.hard_share: 0.2}
    25%: {grpo.hard_share: 0.25}
demo:
  grpo:
    trainer: {max_steps: -1, num_train_epochs: 1}
