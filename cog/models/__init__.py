"""Whatever has weights or stands behind an endpoint."""
