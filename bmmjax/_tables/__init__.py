"""Data frames to arrays and back, for every estimator."""
