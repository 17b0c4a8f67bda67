# How the teacher explores, judged by the SFT model that its paths make.
extends: qwen2.5-vl-7b
study:
  stages: [sft]
  grid: {search.strategy: [mcts, greedy, random, cot]}
