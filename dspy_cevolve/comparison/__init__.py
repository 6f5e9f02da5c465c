"""Scores several programs on the same examples, with intervals."""
