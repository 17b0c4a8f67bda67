# A synthetic world with more frames and discs, and an SFT that stops well before it masters them.
# Studies run on it with `glimpse ablate --demo`.
extends: demo
world: {train_videos: 48, test_videos: 24, scenes: 6, discs: 5, seed: 0}
num_frames: 6

sft:
  stop_at: 0.25
  trainer: {max_steps: 240}

grpo:
  hard_share: 0.25
  trainer: {max_steps: 24}

eval: {blank_crops: false}
