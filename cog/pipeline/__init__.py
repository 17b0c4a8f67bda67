"""Recipes, run folders and their stages: what the commands and the Python interface call."""
