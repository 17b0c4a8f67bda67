"""Files, journals, locks, threads and ranks. Nothing here knows about video or models."""
