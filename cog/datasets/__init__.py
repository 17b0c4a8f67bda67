"""Samples: the samples file, one reader per published data set, and the synthetic world."""
