"""The `Racing` strategy, which is the default."""
