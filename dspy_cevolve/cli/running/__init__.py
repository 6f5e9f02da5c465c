"""Answering the rows of a file, and what the commands show of the answers."""
