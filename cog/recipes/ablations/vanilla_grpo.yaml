# GRPO as it comes, on any samples and with the answer as its only reward, against ours.
extends: qwen2.5-vl-7b
study:
  cells:
    sft: {study.stages: [sft]}
    vanilla: {grpo.alpha: 0, grpo.only_hard: false}
    hard samples and evidence: {}
