"""What makes real columns fit for a normal kernel: skew, bounds, rounding, shared values and dummies."""
