# The whole method on the synthetic world, sized for two CPU cores.
model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
world: {train_videos: 40, test_videos: 30}

num_frames: 4
frame_size: 512  # SmolVLM2 sees nothing at another size
crop_size: 512
max_glimpses: 2
max_boxes: 2
max_turn_tokens: 48

teacher: {model: scripted}
search: {top_k: 1}

trainer:
  activation_checkpointing: false
  tokens_per_pass: 1400
  adam_beta2: 0.99
  max_grad_norm: 0.3

sft:
  stop_at: 0.5  # well short of perfect, so that GRPO has work to do
  trainer:
    max_steps: 140
    questions_per_batch: 4
    learning_rate: 4.0e-4
    lr_scheduler_type: constant_with_warmup
    warmup_steps: 4
    logging_steps: 10

grpo:
  trainer:
    max_steps: 8
    learning_rate: 6.0e-5
    lr_scheduler_type: linear
    num_generations: 8
    questions_per_batch: 3
    logging_steps: 2

eval:
  best_of: 1
  batch_size: 16
  blank_crops: true
