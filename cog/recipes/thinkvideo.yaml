# ThinkVideo as in its paper, for `glimpse segment`. It has never been run with them.
model: teacher

teacher:
  model: gpt-5.4-mini  # ours: OpenAI retires the paper's gpt-4o on 2027-01-14
  temperature: 0.5  # paper
  request: {max_completion_tokens: 2500}  # paper

segment:
  candidates: 8  # paper
  every: 4  # paper
  segmenter: seg_zero  # paper
  tracker: facebook/sam2.1-hiera-large  # the size is ours
