"""Readers of question-answering benchmarks, from their files as published."""
