# What glimpses, SFT and GRPO each add. Without glimpses, the teacher and the student reason from the overview alone.
extends: qwen2.5-vl-7b
study:
  stages: [base, sft, grpo]
  cells:
    glimpses: {}
    no glimpses: {search.strategy: cot, max_glimpses: 0, think: true, study.stages: [sft, grpo]}

demo:
  study:
    stages: [base, sft, grpo]
    cells:
      glimpses: {}
      no glimpses:  # there is only a format to learn, since the overview does not show the digit
        {search.strategy: cot, search.rollouts: 8, max_glimpses: 0, think: true, study.stages: [sft, grpo],
         sft.trainer.max_steps: 20, grpo.trainer.max_steps: 8}
