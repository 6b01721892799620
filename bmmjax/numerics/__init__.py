"""Special functions, exact arithmetic, shape buckets, and precision and device settings."""
