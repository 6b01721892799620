"""Kernels: the distribution of a row within a cluster, with a conjugate prior on its parameters."""
