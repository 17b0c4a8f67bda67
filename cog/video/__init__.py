"""Pixels: decoding, sampling, cropping, boxes and masks."""
