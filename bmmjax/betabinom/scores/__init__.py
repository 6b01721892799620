"""Scores built on count mixtures: informative words and informative variants."""
