"""From a query to masks: a selector picks keyframes, a segmenter locates each target, and a tracker follows it."""
