"""Starts, batching and the search for the maximum over many series."""
