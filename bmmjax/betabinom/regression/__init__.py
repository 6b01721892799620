"""Counts with covariates: one regression in depth, and one test for many series."""
