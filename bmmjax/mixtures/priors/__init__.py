"""Priors on the weights of a mixture."""
