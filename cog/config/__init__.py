"""Settings, recipes, what a model's folder says of it, and the key of a piece of work."""
