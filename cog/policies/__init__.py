"""Whoever takes turns: a local model, an OpenAI-compatible endpoint, or the scripted teacher."""
