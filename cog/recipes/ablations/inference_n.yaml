# Trajectories that vote at inference. All cells share one trained model.
extends: qwen2.5-vl-7b
study:
  grid: {eval.best_of: [1, 2, 4, 8, 10]}

demo:
  study:
    grid: {eval.best_of: [1, 2, 4, 8]}
