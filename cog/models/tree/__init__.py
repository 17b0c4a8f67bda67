"""The tree engine: a model's own weights, run so that shared tokens are computed once."""
