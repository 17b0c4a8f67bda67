# 3B against 7B, each before and after training. Both learn from one search.
extends: qwen2.5-vl-7b
study:
  stages: [base, grpo]
  grid: {model: [Qwen/Qwen2.5-VL-3B-Instruct, Qwen/Qwen2.5-VL-7B-Instruct]}

demo:
  study:
    stages: [base, grpo]
    grid: {model: [HuggingFaceTB/SmolVLM2-256M-Video-Instruct, HuggingFaceTB/SmolVLM2-500M-Video-Instruct]}
