"""The archive format of saved models, and its migrations."""
