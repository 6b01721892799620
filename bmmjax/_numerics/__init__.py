"""Special functions, random draws, triangular algebra and array helpers."""
