"""The `Paper` strategy: C-Evolve as published."""
