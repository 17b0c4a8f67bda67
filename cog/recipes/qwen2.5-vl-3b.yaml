# The paper's smaller model. It gives no other settings for it. It has never been run with the real weights.
extends: qwen2.5-vl-7b
model: Qwen/Qwen2.5-VL-3B-Instruct  # paper
