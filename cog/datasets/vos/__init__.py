"""Referring and reasoning segmentation sets: videos, masked objects, and texts that refer to them."""
