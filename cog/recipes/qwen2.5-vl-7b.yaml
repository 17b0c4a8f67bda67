# The paper's settings: give --samples and --output_dir. This recipe has never been run.
model: Qwen/Qwen2.5-VL-7B-Instruct  # paper
alpha: 0.5  # paper

teacher:
  model: gpt-4o  # paper; OpenAI retires it on 2027-01-14

sft:
  trainer:
    num_train_epochs: 30  # paper
    per_device_train_batch_size: 8  # paper
    learning_rate: 1.0e-6  # paper

grpo:
  hard_share: 0.15  # paper
  trainer:
    max_steps: 500  # paper
    num_generations: 8  # paper
    learning_rate: 1.0e-6  # paper
    beta: 0.04  # ours
    epsilon: 0.2  # ours

eval:
  best_of: 8  # paper
