"""Estimators: arrays and data frames in, NumPy and pandas out."""
