# The share of the training set that GRPO may take as hard samples. The first row is SFT alone.
extends: qwen2.5-vl-7b
study:
  cells:
    0%: {study.stages: [sft]}
    5%: {grpo.hard_share: 0.05}
    10%: {grpo.hard_share: 0.1}
    15%: {grpo.hard_share: 0.15}
    20%: {grpo.hard_share: 0.2}
    25%: {grpo.hard_share: 0.25}
