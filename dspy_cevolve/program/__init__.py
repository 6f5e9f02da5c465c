"""The user's program and metric: copying them, calling them and giving the program other prompts."""
