"""Bayes classifiers on mixtures, and the pool that combines them. NumPy in, NumPy out."""
