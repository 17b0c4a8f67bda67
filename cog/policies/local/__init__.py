"""A local vision-language model that computes each token of a tree of episodes once."""
