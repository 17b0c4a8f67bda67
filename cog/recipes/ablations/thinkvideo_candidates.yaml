# Candidate keyframes that the selector sees. Give --segment.root; the paper reports this on ReasonVOS.
extends: thinkvideo
segment: {dataset: reason_vos}
study:
  grid: {segment.candidates: [8, 4, 16]}

demo:
  model: null
  world: {train_videos: 1, test_videos: 8}
  segment: {dataset: world}
