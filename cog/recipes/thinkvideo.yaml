# ThinkVideo with the paper's three models, for `glimpse segment`. It has never been run with them.
model: teacher

teacher:
  model: gpt-4o  # paper, though a snapshot that is already retired; OpenAI retires this one on 2027-01-14
  request: {temperature: 0.5, max_completion_tokens: 2500}  # paper

segment:
  candidates: 8  # paper
  every: 4  # paper
  segmenter: seg_zero  # paper
  tracker: facebook/sam2.1-hiera-large  # the size is ours
