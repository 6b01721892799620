"""Intervals, tests and shrinkage."""
