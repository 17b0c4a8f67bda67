"""Chain-of-Glimpse."""
