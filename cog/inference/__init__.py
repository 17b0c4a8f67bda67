"""From tasks to predictions. It receives no Sample, so no label can leak."""
