# Rollouts of the search, with calls enough that only they bound it.
extends: qwen2.5-vl-7b
search: {max_calls: 200}
study:
  stages: [sft]
  grid: {search.rollouts: [1, 2, 4, 8, 16]}
