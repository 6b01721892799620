"""Clusters of items from many columns of successes and trials, such as the clones among single cells."""
