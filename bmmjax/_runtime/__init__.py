"""Devices, processes, threads, progress, checkpoints and the compilation cache."""
