# The three online judges that the paper compares, on Ref-DAVIS17. Give --segment.root.
extends: thinkvideo
segment: {dataset: ref_davis, online: true}
study:
  seeds: [0]
  grid: {model: [llava-hf/llava-1.5-7b-hf, Qwen/Qwen2.5-VL-3B-Instruct, teacher]}

demo:
  world: {train_videos: 1, test_videos: 8}
  segment: {dataset: world, online: true, every: 2, max_tokens: 128}
  study:
    seeds: [0]
    grid: {model: [HuggingFaceTB/SmolVLM2-256M-Video-Instruct, HuggingFaceTB/SmolVLM2-500M-Video-Instruct]}
