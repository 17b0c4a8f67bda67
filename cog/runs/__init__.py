"""A run folder: its samples, its stages and their resume, and studies of many runs."""
