# A few clips of your own on a CPU: give --samples and --output_dir. Every value is ours.
model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct

num_frames: 6
frame_size: 256
crop_size: 256
max_glimpses: 3
max_turn_tokens: 96

teacher: {model: scripted}

trainer:
  activation_checkpointing: false
  tokens_per_pass: 2048
  logging_steps: 5

sft:
  trainer: {max_steps: 40, learning_rate: 3.0e-4, warmup_steps: 4, questions_per_batch: 2}

grpo:
  trainer: {max_steps: 5, learning_rate: 5.0e-5, questions_per_batch: 1}
